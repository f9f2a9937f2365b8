// Package standin builds stand-ins for the images that others' tests name, and
// serves them to hosts under the official names.
//
//	registry := standin.NewRegistry(t, lan.NewHost(t, "registry"))
//	registry.Add(t, "busybox:1.37", standin.Image{Layers: []standin.Files{standin.Busybox(t)}})
//	registry.Serve(t, host) // before Skerry starts there
package standin

import (
	"io"
	"log"
	"net/http"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"skerry/internal/ociimage"
	"skerry/tests/harness"
)

// Image describes a stand-in. Later layers cover earlier ones.
type Image struct {
	Layers          []Files
	Entrypoint, Cmd []string
	User            string
}

// Registry is a mirror of every registry. It tells images apart by repository
// and tag alone.
type Registry struct {
	host    *harness.Host
	address string
}

// NewRegistry starts an empty registry, which listens on the host's address.
func NewRegistry(t testing.TB, h *harness.Host) *Registry {
	t.Helper()
	listener, err := h.Listen("tcp", h.IP+":0")
	harness.Must(t, err)
	quiet := log.New(io.Discard, "", 0)
	blobs := registry.NewDiskBlobHandler(t.TempDir())
	server := &http.Server{ErrorLog: quiet, Handler: registry.New(registry.Logger(quiet), registry.WithBlobHandler(blobs))}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	t.Cleanup(func() { harness.Must(t, server.Close()) })
	return &Registry{host: h, address: listener.Addr().String()}
}

// Serve has Skerry pull from this registry when it next starts on the host.
func (r *Registry) Serve(t testing.TB, h *harness.Host) {
	t.Helper()
	h.WriteFile(t, "/etc/skerry/registries.yaml", "mirrors:\n  \"*\":\n    endpoint: [http://"+r.address+"]\n", 0o644)
}

// Add builds a stand-in and serves it as ref.
func (r *Registry) Add(t testing.TB, ref string, spec Image) {
	t.Helper()
	image, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: spec.Entrypoint, Cmd: spec.Cmd, User: spec.User,
			Env:    []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
			Labels: map[string]string{"stand-in-for": ref}, // so that two tags are two images
		},
	})
	harness.Must(t, err)
	for _, files := range spec.Layers {
		// Compression would cost more than it saves on a LAN of namespaces.
		archive, err := ociimage.Spec{Files: files}.Tar()
		harness.Must(t, err)
		image, err = mutate.AppendLayers(image, static.NewLayer(archive, types.OCIUncompressedLayer))
		harness.Must(t, err)
	}
	r.push(t, ref, mutate.ConfigMediaType(image, types.OCIConfigJSON))
}

// AddOfficial fetches ref over the machine's own network, so that the hosts
// need no way out.
func (r *Registry) AddOfficial(t testing.TB, ref string) {
	t.Helper()
	source, err := name.ParseReference(ref)
	harness.Must(t, err)
	image, err := remote.Image(source, remote.WithContext(t.Context()), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	harness.Must(t, err)
	r.push(t, ref, image)
}

// Alias serves the image that was added as ref under another name too.
func (r *Registry) Alias(t testing.TB, ref, alias string) {
	t.Helper()
	local, options := r.locate(t, ref)
	image, err := remote.Image(local, options...)
	harness.Must(t, err)
	r.push(t, alias, image)
}

func (r *Registry) push(t testing.TB, ref string, image v1.Image) {
	t.Helper()
	local, options := r.locate(t, ref)
	harness.Must(t, remote.Write(local, image, options...))
}

// locate returns what this registry calls ref, and how to reach it.
func (r *Registry) locate(t testing.TB, ref string) (name.Tag, []remote.Option) {
	t.Helper()
	official, err := name.NewTag(ref)
	harness.Must(t, err)
	local, err := name.NewTag(r.address+"/"+official.RepositoryStr()+":"+official.TagStr(), name.Insecure)
	harness.Must(t, err)
	transport := &http.Transport{DialContext: r.host.DialContext, DisableKeepAlives: true}
	return local, []remote.Option{remote.WithContext(t.Context()), remote.WithTransport(transport)}
}
