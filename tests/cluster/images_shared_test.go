package cluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"

	"skerry/internal/ociimage"
	"skerry/internal/supply"
	"skerry/internal/wire"
	"skerry/tests/harness"
)

// TestSharedImages has a server, and two agents of which one reaches only the server's port.
func TestSharedImages(t *testing.T) {
	t.Parallel()
	lan := harness.NewNetwork(t)
	server, near, far, outside := lan.NewHost(t, "server"), lan.NewHost(t, "near"), lan.NewHost(t, "far"), lan.NewHost(t, "outside")
	open, locked := startRegistry(t, outside, ""), startRegistry(t, outside, "pod")
	for _, h := range []*harness.Host{server, near} {
		trustRegistries(t, h, open, locked)
	}
	c := harness.StartCluster(t, server)
	c.AddAgent(t, near)
	nft(t, far, `table inet uplink { chain output { type filter hook output priority -10; oifname "eth0" tcp dport 6443 accept; oifname "eth0" meta l4proto { tcp, udp } drop; }; }`)
	addHiddenAgent(t, c, far)

	t.Run("a pod runs an image that another node imported", func(t *testing.T) {
		const ref = "shared.test/app:1"
		importOn(t, server, ref, workloadImage(t, "shared"))
		pod := harness.PodOn("near", "shared", "serve")
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = ref, corev1.PullIfNotPresent
		c.RunPod(t, pod)
		expectText(t, c.Kubectl(t, "exec", "shared", "--", "/workload", "env", "WORKLOAD_VERSION"), "shared")
		c.WaitForNode(t, "server", "to advertise the image", func(node *corev1.Node) bool {
			_, imported := supply.Summary(node.Annotations[wire.ImagesAnnotation]).Claims(imageName(t, ref))
			return imported
		})
	})

	t.Run("through the server, in both directions", func(t *testing.T) {
		pullGives(t, far, importOn(t, server, "shared.test/server:1", noise(t, 1, 1<<10)))
		pullGives(t, far, importOn(t, near, "shared.test/near:1", noise(t, 2, 1<<10)))
		pullGives(t, near, importOn(t, far, "shared.test/far:1", noise(t, 3, 1<<20)))
	})

	t.Run("imported with ctr, pulled by digest", func(t *testing.T) {
		const ref = "shared.test/ctr:1"
		image := noise(t, 4, 1<<10)
		near.WriteFile(t, "/run/ctr.tar", ociArchive(t, ref, image), 0o600)
		out := near.Run(t, "sh", "-ec", "skerry ctr images import /run/ctr.tar >/dev/null; skerry ctr images list name=="+ref)
		pullGives(t, server, held{"shared.test/ctr@" + digest.DigestRegexp.FindString(out[strings.Index(out, "sha256:"):]), image})
	})

	t.Run("another machine's image is passed over", func(t *testing.T) {
		const ref = "shared.test/foreign:1"
		image := noise(t, 5, 1<<10)
		config, err := image.ConfigFile()
		harness.Must(t, err)
		config.Architecture = "s390x"
		image, err = mutate.ConfigFile(image, config)
		harness.Must(t, err)
		near.WriteFile(t, "/run/foreign.tar", dockerArchive(t, ref, image), 0o600)
		near.Run(t, "skerry", "ctr", "images", "import", "--all-platforms", "--no-unpack", "/run/foreign.tar")
		pullFails(t, server, ref, "node near: it has no image for")
	})

	t.Run("a registry and a depot outrank a node", func(t *testing.T) {
		ref := open.host + "/rank:1"
		pullGives(t, server, importOn(t, near, ref, noise(t, 6, 1<<10))) // the registry has no such image
		fromRegistry, fromDepot := noise(t, 7, 1<<10), noise(t, 8, 1<<10)
		open.push(t, "rank:1", fromRegistry)
		pullGives(t, server, held{ref, fromRegistry})
		stock(t, server, ref, fromDepot)
		pullGives(t, server, held{ref, fromDepot})
	})

	t.Run("a refused login fails", func(t *testing.T) {
		imported := importOn(t, near, locked.host+"/refused:1", noise(t, 9, 1<<10))
		if _, err := server.Try("skerry", "crictl", "pull", "--creds=pod:wrong", imported.ref); err == nil || !strings.Contains(err.Error(), "401") && !strings.Contains(err.Error(), "denied") {
			t.Errorf("a pull with a wrong password gave: %v", err)
		}
		pullGives(t, server, imported)
	})

	public, private := held{open.host + "/public:1", noise(t, 10, 1<<10)}, held{locked.host + "/private:1", noise(t, 11, 1<<10)}
	open.push(t, "public:1", public.image)
	locked.push(t, "private:1", private.image)
	pullGives(t, near, public)
	pullGives(t, near, private, "--creds=pod:pod-secret")

	t.Run("blobs go only to nodes, and only of shared images", func(t *testing.T) {
		near.Run(t, "skerry", "ctr", "images", "tag", private.ref, "shared.test/renamed:1")
		ask := func(certificates []tls.Certificate, ref string, of held) error {
			layers, err := of.image.Layers()
			harness.Must(t, err)
			blob, err := layers[0].Digest()
			harness.Must(t, err)
			transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}, DialContext: peerPortOf(server, near)}
			defer transport.CloseIdleConnections()
			body, err := supply.Remote{Blobs: transport}.Open(t.Context(), imageName(t, ref), digest.Digest(blob.String()), 0)
			if err != nil {
				return err
			}
			return body.Close()
		}
		pair, err := tls.LoadX509KeyPair(server.Path("/var/lib/skerry/agent/tls/client.crt"), server.Path("/var/lib/skerry/agent/tls/client.key"))
		harness.Must(t, err)
		node := []tls.Certificate{pair}
		harness.Must(t, ask(node, public.ref, public))
		if ask(nil, public.ref, public) == nil {
			t.Error("a caller with no certificate got a blob")
		}
		for _, ref := range []string{private.ref, public.ref, "shared.test/renamed:1"} {
			if err := ask(node, ref, private); !errors.Is(err, supply.ErrNotFound) {
				t.Errorf("asking for a private layer as part of %s gave: %v", ref, err)
			}
		}
	})

	t.Run("a registry that is silent", func(t *testing.T) {
		outside.Cut(t)
		// The registry would take 30 s to time out.
		pullGives(t, server, public, "--pull-timeout=25s")
	})
}

func TestAirgapSharedImages(t *testing.T) {
	harness.Slow(t, "airgap")
	t.Parallel()
	lan := harness.NewNetwork(t)
	server, a, b, outside := lan.NewHost(t, "server"), lan.NewHost(t, "a"), lan.NewHost(t, "b"), lan.NewHost(t, "outside")
	open, locked := startRegistry(t, outside, ""), startRegistry(t, outside, "pod")
	trustRegistries(t, a, open, locked)
	trustRegistries(t, b, open, locked)
	c := harness.StartCluster(t, server, "--disable-agent", "--embedded-registry")
	c.AddAgent(t, a)
	taker := c.AddAgent(t, b)

	t.Run("a private image, when that is allowed and its registry is gone", func(t *testing.T) {
		private := held{locked.host + "/private:1", noise(t, 1, 1<<10)}
		locked.push(t, "private:1", private.image)
		pullGives(t, a, private, "--creds=pod:pod-secret")
		pullFails(t, b, private.ref, "access denied")
		outside.Cut(t)
		pullGives(t, b, private)
	})

	t.Run("a download goes on after a kill and after a silent drop", func(t *testing.T) {
		const size = 30 << 20
		big := importOn(t, a, "shared.test/big:1", noise(t, 2, size))
		nft(t, b, `table inet faults { counter passed {}; chain input { type filter hook input priority -10;
			tcp sport 7947 quota over 10 mbytes drop; tcp sport 7947 counter name passed; }; }`)
		b.Start(t, "skerry", "crictl", "pull", big.ref)
		harness.Eventually(t, "a third of the layer to be on disk", func() error {
			files, err := filepath.Glob(b.Path("/var/lib/skerry/agent/containerd") + "/*content*/ingest/*/data")
			for _, file := range files {
				if info, err := os.Stat(file); err == nil && info.Size() > 9<<20 {
					return nil
				}
			}
			return errors.Join(err, fmt.Errorf("there are %q", files))
		})
		taker.Process.Signal(t, syscall.SIGKILL)
		taker.Process.Wait(t)
		// No connection can carry all the rest.
		nft(t, b, `flush chain inet faults input
			add rule inet faults input tcp sport 7947 ct bytes > 13000000 drop
			add rule inet faults input tcp sport 7947 counter name passed`)
		taker = c.AddAgent(t, b)
		pullGives(t, b, big)
		counter := b.Run(t, "nft", "list", "counter", "inet", "faults", "passed")
		passed, err := strconv.Atoi(regexp.MustCompile(`bytes (\d+)`).FindStringSubmatch(counter)[1])
		harness.Must(t, err)
		t.Logf("%d bytes arrived for a layer of %d", passed, size)
		if passed < size || passed > size*115/100 {
			t.Error("that is not the layer, once")
		}
	})

	t.Run("a long download through the server", func(t *testing.T) {
		// It takes longer than a tunnel may be silent.
		nft(t, b, `flush chain inet faults input
			add rule inet faults input tcp sport 7947 drop
			add rule inet faults input tcp sport 6443 limit rate over 200 kbytes/second burst 200 kbytes drop`)
		pullGives(t, b, importOn(t, a, "shared.test/slow:1", noise(t, 3, 5<<20)))
		nft(t, b, "delete table inet faults")
	})

	t.Run("with no server, gossip tells who has it", func(t *testing.T) {
		c.Server.Stop(t)
		b.WaitForLink(t, false)
		island := importOn(t, a, "shared.test/island:1", noise(t, 4, 1<<10))
		harness.Eventually(t, "b to hear of the image", func() error {
			out, _ := b.Try("sh", "-c", "skerry status -o json || true")
			var status struct {
				Peers []struct{ Images supply.Summary }
			}
			err := json.Unmarshal([]byte(out), &status)
			for _, peer := range status.Peers {
				if has, _ := peer.Images.Claims(imageName(t, island.ref)); has {
					return nil
				}
			}
			return errors.Join(err, errors.New(out))
		})
		pullGives(t, b, island)
	})

	t.Run("with neither", func(t *testing.T) {
		nft(t, a, `table inet faults { chain output { type filter hook output priority -10;
			meta l4proto { tcp, udp } th dport 7946 drop; meta l4proto { tcp, udp } th sport 7946 drop; }; }`)
		pullGives(t, b, importOn(t, a, "shared.test/unheard:1", noise(t, 5, 1<<10)))
	})
}

// held is an image and a name for it.
type held struct {
	ref   string
	image v1.Image
}

// noise is an image of one file that does not compress.
func noise(t *testing.T, seed byte, size int) v1.Image {
	t.Helper()
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it cannot fail
	image, err := ociimage.Spec{Files: map[string]ociimage.File{"/noise": {Data: data}}}.Image()
	harness.Must(t, err)
	return image
}

func importOn(t *testing.T, h *harness.Host, ref string, image v1.Image) held {
	t.Helper()
	h.WriteFile(t, harness.ImagesDir+"/"+digest.FromString(ref).Encoded()+".tar", dockerArchive(t, ref, image), 0o644)
	waitForPin(t, h, ref, true)
	return held{ref, image}
}

func pullGives(t *testing.T, h *harness.Host, want held, flags ...string) {
	t.Helper()
	id, err := want.image.ConfigName()
	harness.Must(t, err)
	expectText(t, h.Run(t, "skerry", append(append([]string{"crictl", "pull"}, flags...), want.ref)...), id.String())
}

func trustRegistries(t *testing.T, h *harness.Host, plain, withTLS *testRegistry) {
	t.Helper()
	h.WriteFile(t, "/etc/skerry/ca.pem", withTLS.ca, 0o644)
	h.WriteFile(t, "/etc/skerry/registries.yaml", fmt.Sprintf(`{mirrors: {%[1]q: {endpoint: ["http://%[1]s"]}}, configs: {%[2]q: {tls: {ca_file: ca.pem}}}}`,
		plain.host, withTLS.host), 0o600)
}

func imageName(t *testing.T, ref string) reference.Named {
	t.Helper()
	name, err := reference.ParseDockerRef(ref)
	harness.Must(t, err)
	return name
}

func peerPortOf(from, to *harness.Host) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		return from.DialContext(ctx, network, net.JoinHostPort(to.IP, strconv.Itoa(wire.PeerPort)))
	}
}

func nft(t *testing.T, h *harness.Host, script string) {
	t.Helper()
	_, err := h.TryWithInput(script+"\n", "nft", "--file", "-")
	harness.Must(t, err)
}
