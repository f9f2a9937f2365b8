package cluster

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"

	"skerry/internal/depot"
	"skerry/tests/harness"
)

// TestAirgapDepotImages has a server with no node, and so with no container runtime to serve from.
func TestAirgapDepotImages(t *testing.T) {
	harness.Slow(t, "airgap")
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t), "--disable-agent")
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	const app = "depot.test/app:1"

	t.Run("an agent pulls its platform from the server's depot, and pins it", func(t *testing.T) {
		stock(t, c.Host, app, workloadImage(t, "first"))
		runImage(t, c, "first", app, corev1.PullIfNotPresent)
		waitForPin(t, edge.Host, app, true)
	})

	t.Run("a replaced image reaches new pods", func(t *testing.T) {
		old := waitForPin(t, edge.Host, app, true)
		stock(t, c.Host, app, workloadImage(t, "second"))
		runImage(t, c, "second", app, corev1.PullIfNotPresent)
		waitForPin(t, edge.Host, old, false)
	})

	t.Run("a tag follows the depot or archive that changed last", func(t *testing.T) {
		stock(t, edge.Host, app, workloadImage(t, "local"))
		runImage(t, c, "local", app, corev1.PullAlways)
		edge.WriteFile(t, harness.ImagesDir+"/app.tar", dockerArchive(t, app, workloadImage(t, "archive")), 0o644)
		edge.Process.WaitForLog(t, "from app.tar")
		runImage(t, c, "archive", app, corev1.PullAlways)
		stock(t, c.Host, app, workloadImage(t, "third"))
		runImage(t, c, "third", app, corev1.PullIfNotPresent)
	})

	t.Run("a pod that never pulls gets it too", func(t *testing.T) {
		stock(t, c.Host, "depot.test/never:1", workloadImage(t, "never"))
		runImage(t, c, "never", "depot.test/never:1", corev1.PullNever)
	})

	t.Run("an image that leaves the depot is unpinned", func(t *testing.T) {
		const ref = "127.0.0.1:1/dropped:1"
		stock(t, c.Host, ref, workloadImage(t, "dropped"))
		edge.Run(t, "skerry", "crictl", "pull", ref)
		waitForPin(t, edge.Host, ref, true)
		change, err := depot.Depot(c.Path(depotDir)).Begin(t.Context())
		harness.Must(t, err)
		harness.Must(t, errors.Join(change.Commit(depot.Entry{Kind: depot.Image, Name: ref}), change.Close()))
		edge.Run(t, "skerry", "crictl", "pull", ref) // its own copy is all that is left
		waitForPin(t, edge.Host, ref, false)
		waitForPin(t, edge.Host, app, true)
	})

	t.Run("only the tag that was taken last is pinned", func(t *testing.T) {
		for _, tag := range []string{"1", "2"} {
			stock(t, c.Host, "depot.test/tags:"+tag, workloadImage(t, "tag"+tag))
			edge.Run(t, "skerry", "crictl", "pull", "depot.test/tags:"+tag)
			waitForPin(t, edge.Host, "depot.test/tags:"+tag, true)
		}
		waitForPin(t, edge.Host, "depot.test/tags:1", false)
	})

	t.Run("a server that fails is not passed over", func(t *testing.T) {
		file := depot.Depot(depotDir).CatalogFile()
		good := c.ReadFile(t, file)
		c.WriteFile(t, file, `{"version":2}`, 0o600)
		defer c.WriteFile(t, file, good, 0o600)
		pullFails(t, edge.Host, "127.0.0.1:1/unknown:1", "cannot tell whether a bundle has")
	})

	expectLeases := func(t *testing.T, ref string, want int) {
		t.Helper()
		if out := edge.Run(t, "skerry", "ctr", "-n", "k8s.io", "leases", "ls"); strings.Count(out, ref) != want {
			t.Errorf("want %d leases for %s, got %s", want, ref, out)
		}
	}

	t.Run("an image that cannot be unpacked is not kept", func(t *testing.T) {
		const ref = "depot.test/broken:1"
		image, err := mutate.AppendLayers(workloadImage(t, "broken"), static.NewLayer([]byte("no tar"), types.DockerUncompressedLayer))
		harness.Must(t, err)
		stock(t, c.Host, ref, image)
		pullFails(t, edge.Host, ref, "extract")
		expectLeases(t, ref, 0)
	})

	t.Run("by digest", func(t *testing.T) {
		edge.Run(t, "skerry", "crictl", "pull", "depot.test/digest@"+stock(t, c.Host, "depot.test/digest:1", workloadImage(t, "digest")))
	})

	t.Run("a damaged blob is refused, and leaves nothing behind", func(t *testing.T) {
		const ref = "depot.test/damaged:1"
		image := workloadImage(t, "damaged")
		stock(t, c.Host, ref, image)
		id, err := image.ConfigName()
		harness.Must(t, err)
		file := depot.Depot(depotDir).Path(digest.Digest(id.String()))
		good := c.ReadFile(t, file)
		c.WriteFile(t, file, strings.Replace(good, "damaged", "DAMAGED", 1), 0o600)
		for range 2 { // the second try renews the lease
			pullFails(t, edge.Host, ref, "does not match the digest")
			expectLeases(t, ref, 1)
		}
		c.WriteFile(t, file, good, 0o600)
		edge.Run(t, "skerry", "crictl", "pull", ref)
	})

	t.Run("offline, the server's last word stands and the local depot refills", func(t *testing.T) {
		const ref = "depot.test/local:1"
		stock(t, edge.Host, ref, workloadImage(t, "refill"))
		before := waitForPin(t, edge.Host, app, true)
		c.Server.Stop(t)
		edge.WaitForLink(t, false)
		edge.Run(t, "skerry", "crictl", "pull", app)
		if after := waitForPin(t, edge.Host, app, true); after != before {
			t.Errorf("the tag moved from %s to %s", before, after)
		}
		edge.Run(t, "skerry", "crictl", "pull", ref)
		edge.Run(t, "skerry", "crictl", "rmi", ref)
		edge.Run(t, "skerry", "crictl", "pull", ref)
		pullFails(t, edge.Host, "127.0.0.1:1/absent:1", "the server depot: no server is in reach", "no other node shares it")
	})
}

const depotDir = "/var/lib/skerry/depot"

// stock lists an image in a host's depot, in an index whose first platform is
// another and is left out. It returns the index's digest.
func stock(t *testing.T, h *harness.Host, ref string, image v1.Image) string {
	t.Helper()
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: empty.Image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}})
	mediaType, err := index.MediaType()
	harness.Must(t, err)
	change, err := depot.Depot(h.Path(depotDir)).Begin(t.Context())
	harness.Must(t, err)
	entry := depot.Entry{Kind: depot.Image, Name: ref, MediaType: string(mediaType)}
	put := func(data []byte, err error) {
		harness.Must(t, err)
		blob := depot.Blob{Digest: digest.FromBytes(data), Size: int64(len(data))}
		harness.Must(t, change.Put(blob.Digest, blob.Size, bytes.NewReader(data)))
		entry.Blobs = append(entry.Blobs, blob)
	}
	put(index.RawManifest())
	put(image.RawManifest())
	put(image.RawConfigFile())
	layers, err := image.Layers()
	harness.Must(t, err)
	for _, layer := range layers {
		data, err := layer.Compressed()
		harness.Must(t, err)
		put(io.ReadAll(data))
	}
	harness.Must(t, change.Commit(entry))
	harness.Must(t, change.Close())
	return entry.Blobs[0].Digest.String()
}

func pullFails(t *testing.T, h *harness.Host, ref string, words ...string) {
	t.Helper()
	_, err := h.Try("skerry", "crictl", "pull", ref)
	if err == nil {
		t.Fatalf("%s pulled %s", h.Name, ref)
	}
	harness.Must(t, harness.Contains(err.Error(), words...))
}
