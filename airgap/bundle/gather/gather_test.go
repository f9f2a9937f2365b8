package gather

import (
	"archive/tar"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"sigs.k8s.io/yaml"

	"skerry/airgap/bundle"
	"skerry/airgap/registries"
	"skerry/internal/depot"
	"skerry/internal/signing"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestImagesOf(t *testing.T) {
	const pod = "{initContainers: [{image: a}], containers: [{image: b, env: [{name: image, value: 'x:1'}]}], volumes: [{image: {reference: c}}]}"
	for text, want := range map[string]string{
		"{apiVersion: v1, kind: Pod, spec: " + pod + "}":                                                  "b a c",
		"{apiVersion: batch/v1, spec: {jobTemplate: {spec: {template: {spec: " + pod + "}}}}}":            "b a c",
		"{apiVersion: example.com/v1, spec: {roles: [{template: {spec: " + pod + "}}]}}":                  "b a c",
		"{apiVersion: v1, kind: List, items: [{apiVersion: example.com/v1, spec: {image: 'db:1'}}]}":      "db:1",
		"{apiVersion: example.com/v1, spec: {image: logo.png, icon: {image: 'https://example.com/a'}}}":   "",
		"{apiVersion: example.com/v1, metadata: {annotations: {image: 'x:1'}}, status: {image: 'x:1'}}":   "",
		"{apiVersion: v1, kind: ConfigMap, data: {image: 'x:1'}}":                                         "",
		"{apiVersion: helm.cattle.io/v1, kind: HelmChart, spec: {set: {image: 'x:1'}}}":                   "",
		"{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {a: " + pod + "}}":   "",
		"{apiVersion: example.com/v1, spec: {containers: [null, 1, {image: 2}], volumes: [{image: {}}]}}": "",
	} {
		var object map[string]any
		check(yaml.Unmarshal([]byte(text), &object))
		if got := strings.Join(imagesOf(object), " "); got != want {
			t.Errorf("%s has %q, want %q", text, got, want)
		}
	}
}

func TestSkipping(t *testing.T) {
	for pattern, want := range map[string]bool{"web": true, "web:1": true, "docker.io/*": true, "*:1": true, "web:2": false, "we": false, "w.b": false} {
		if g := (gatherer{Options: Options{SkipImages: []string{pattern}}}); g.skips("library/web:1") != want {
			t.Errorf("%s: want %t", pattern, want)
		}
	}
}

// imageFor has a plain layer that all share, and one of its own.
func imageFor(platform string) v1.Image {
	p := must(v1.ParsePlatform(platform))
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: p.OS, Architecture: p.Architecture, Variant: p.Variant, RootFS: v1.RootFS{Type: "layers"}}))
	return must(mutate.AppendLayers(base, static.NewLayer(make([]byte, 1<<20), types.OCIUncompressedLayer), static.NewLayer([]byte(platform), types.OCIUncompressedLayer)))
}

func indexFor(platforms ...string) (index v1.ImageIndex) {
	index = empty.Index
	for _, p := range platforms {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: imageFor(p), Descriptor: v1.Descriptor{Platform: must(v1.ParsePlatform(p))}})
	}
	return index
}

// create returns the verified bundle.
func create(t *testing.T, o Options) (*bundle.Bundle, error) {
	o.Signer, o.Scratch, o.Registries = must(signing.NewSigner()), t.TempDir(), &registries.Config{}
	file := filepath.Join(t.TempDir(), "bundle.tar")
	if err := Create(t.Context(), file, o); err != nil {
		return nil, err
	}
	b := must(bundle.Open(file))
	defer b.Close()
	return b, second(b.Verify(t.Context(), signing.Keys{o.Signer.Public()}))
}

func second[T any](_ T, err error) error { return err }

func expectPlatforms(t *testing.T, e depot.Entry, platforms ...string) {
	t.Helper()
	for _, p := range platforms {
		if !slices.ContainsFunc(e.Blobs, func(b depot.Blob) bool { return b.Digest.String() == must(imageFor(p).ConfigName()).String() }) {
			t.Errorf("%s lacks %s", e.Name, p)
		}
	}
	if want := 2 + 3*len(platforms); len(e.Blobs) != want { // the index and the shared layer, and a manifest, config and layer each
		t.Errorf("%s has %d blobs, want %d", e.Name, len(e.Blobs), want)
	}
}

func expectError(t *testing.T, o Options, words string) {
	t.Helper()
	if _, err := create(t, o); err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func TestPlatformsFromARegistry(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	host := server.Listener.Addr().String()
	all := indexFor("unknown/unknown", "linux/386", "linux/arm/v6", "linux/amd64/v3", "linux/arm/v7", "linux/arm64/v8", "linux/amd64", "linux/arm/v5")
	check(errors.Join(
		remote.WriteIndex(must(name.NewTag(host+"/all:1")), all),
		remote.WriteIndex(must(name.NewTag(host+"/old:1")), indexFor("linux/386", "linux/arm/v6")),
		remote.Write(must(name.NewTag(host+"/single:1")), imageFor("linux/arm64"))))

	pinned := host + "/all@" + must(all.Digest()).String()
	b := must(create(t, Options{Architectures: []string{"linux/arm/v7", "x86_64"}, Images: []string{host + "/all:1", pinned}}))
	for _, e := range b.Entries {
		if expectPlatforms(t, e, "linux/amd64", "linux/arm/v7"); e.Blobs[0].Digest.String() != must(all.Digest()).String() {
			t.Errorf("%s has lost its digest", e.Name)
		}
	}
	if len(b.Entries) != 2 || len(b.Members) != 8 || b.Size > 1<<16 {
		t.Errorf("%d images take %d members and %d bytes; want each blob once, and compressed", len(b.Entries), len(b.Members), b.Size)
	}

	old := Options{Architectures: []string{"amd64", "arm64", "armv7"}, Images: []string{host + "/old:1"}}
	expectError(t, old, "not built for amd64 or arm64")
	old.PartialImages = true
	expectPlatforms(t, must(create(t, old)).Entries[0], "linux/arm/v6")
	expectError(t, Options{Architectures: []string{"amd64"}, Images: []string{host + "/single:1"}, PartialImages: true}, "not built for amd64")
	expectError(t, Options{Images: []string{host + "/none:1"}}, "not found")
}

func TestPlatformsFromArchives(t *testing.T) {
	o := Options{Architectures: []string{"amd64", "arm64"}}
	for _, platform := range []string{"linux/amd64", "linux/arm64", "linux/arm64/v8"} {
		file := filepath.Join(t.TempDir(), "web.tar")
		check(tarball.WriteToFile(file, must(name.NewTag("web:1")), imageFor(platform)))
		o.ImageArchives = append(o.ImageArchives, file)
	}
	expectError(t, o, "different images of this name for arm64")
	o.ImageArchives = o.ImageArchives[:2]
	expectPlatforms(t, must(create(t, o)).Entries[0], "linux/amd64", "linux/arm64")

	// Docker saves the whole index, and only one platform under it.
	index, dir := indexFor("linux/amd64", "linux/arm64"), must(layout.Write(t.TempDir(), empty.Index))
	check(dir.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "images.test/web:1"})))
	check(dir.RemoveBlob(must(imageFor("linux/amd64").Digest())))
	f := must(os.Create(filepath.Join(t.TempDir(), "web.tar")))
	w := tar.NewWriter(f)
	check(errors.Join(w.AddFS(os.DirFS(string(dir))), w.Close(), f.Close()))
	o.ImageArchives, o.Images = []string{f.Name()}, []string{"images.test/web:1@" + must(index.Digest()).String()}
	expectError(t, o, "not built for amd64")
	o.Architectures = []string{"arm64"}
	for _, e := range must(create(t, o)).Entries {
		expectPlatforms(t, e, "linux/arm64")
	}
}

func TestMistakes(t *testing.T) {
	t.Chdir(t.TempDir())
	for file, text := range map[string]string{
		"pod.yaml":   "# a comment\napiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{image: $IMAGE}]}\n",
		"chart.yaml": "apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: a}\nspec: {chart: 'https://%{KUBERNETES_API}%/static/a.tgz'}\n",
		"list.txt":   "\ufeff# images\r\n\r\n  Not/An Image \r\n", "a/x.yaml": "# one", "b/x.yaml": "# two",
	} {
		check(errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(text), 0o600)))
	}
	for words, o := range map[string]Options{
		"would be empty":             {},
		"pod.yaml:2: \"$IMAGE\"":     {Manifests: []string{"pod.yaml"}},
		"list.txt:3: \"Not/An":       {ImageLists: []string{"list.txt"}},
		"a.tgz is not in":            {Manifests: []string{"chart.yaml"}},
		"would ignore list.txt":      {Manifests: []string{"list.txt"}},
		"both the manifest x.yaml":   {Manifests: []string{"a/x.yaml", "b/x.yaml"}},
		"not a tar archive":          {ImageArchives: []string{"pod.yaml"}},
		"not a Skerry binary":        {Binaries: []string{"pod.yaml"}},
		"pod.yaml is not a bundle":   {Since: "pod.yaml"},
		"is not built for \"armv6\"": {Architectures: []string{"armv6"}},
	} {
		expectError(t, o, words)
	}
	if err := Create(t.Context(), "pod.yaml", Options{}); err == nil || !strings.Contains(err.Error(), "exists, and is not a bundle") {
		t.Errorf("writing over a manifest gave %v", err)
	}
}
