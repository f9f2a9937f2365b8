package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

// TestImages shares one cluster, restarted once, between its steps.
func TestImages(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	drop := func(t *testing.T, file, data string) { h.WriteFile(t, harness.ImagesDir+"/"+file, data, 0o644) }
	remove := func(t *testing.T, file string) { harness.Must(t, os.RemoveAll(h.Path(harness.ImagesDir+"/"+file))) }

	mirror, private, proxy := startRegistry(t, h, "node"), startRegistry(t, h, "pod"), startRegistry(t, h, "")
	h.Env = append(h.Env, "HTTP_PROXY=http://"+proxy.host)
	h.WriteFile(t, "/etc/skerry/ca.pem", mirror.ca+private.ca, 0o644)
	h.WriteFile(t, "/etc/skerry/registries.yaml", fmt.Sprintf(`
mirrors:
  origin.test:
    endpoint: ["%[1]s:1", %[2]q]
    rewrite: {"^team/(.*)": "mirrored/$1"}
  proxied.test:
    endpoint: [http://behind-proxy.test]
configs:
  %[2]q:
    auth: {username: node, password: node-secret}
    tls: {ca_file: ca.pem}
  "*":
    tls: {ca_file: ca.pem}
`, h.IP, mirror.host), 0o600)

	late := dockerArchive(t, "images.test/late:1", workloadImage(t, "late"))
	drop(t, "docker.tgz", gzipped(t, dockerArchive(t, "images.test/docker:1", workloadImage(t, "docker"))))
	drop(t, "oci.tar.zst", zstandard(t, ociArchive(t, "tag-only", workloadImage(t, "oci"))))
	drop(t, "late.tar", late[:len(late)/2])
	drop(t, "README.md", "Not an image, and no fault.")
	const flag, pause = "--disable-default-registry-endpoint", "skerry.internal/pause:1"
	server := h.Start(t, "skerry", "server", flag)
	c := harness.Connect(t, h, server)

	t.Run("archives at start", func(t *testing.T) {
		waitForPin(t, h, "images.test/docker:1", true)
		runImage(t, c, "docker", "images.test/docker:1", corev1.PullNever)
		runImage(t, c, "oci", "oci:tag-only", corev1.PullNever)
	})

	t.Run("a cut archive is named, and imported once whole", func(t *testing.T) {
		waitForImageProblems(t, h, "late.tar", "cut short")
		drop(t, "late.tar", late)
		waitForPin(t, h, "images.test/late:1", true)
		waitForImageProblems(t, h)
		runImage(t, c, "late", "images.test/late:1", corev1.PullNever)
	})

	t.Run("removing a newer archive gives the tag back", func(t *testing.T) {
		older := waitForPin(t, h, "images.test/late:1", true)
		drop(t, "newer.tar", ociArchive(t, "images.test/late:1", workloadImage(t, "newer")))
		server.WaitForLog(t, "from newer.tar")
		newer := waitForPin(t, h, "images.test/late:1", true)
		if newer == older {
			t.Fatal("the tag did not move")
		}
		remove(t, "newer.tar")
		waitForPin(t, h, newer, false)
		harness.Eventually(t, "the tag to move back", func() error {
			return harness.Contains(waitForPin(t, h, "images.test/late:1", true), older)
		})
	})

	t.Run("second mirror with rewrite, login and private CA", func(t *testing.T) {
		mirror.push(t, "mirrored/app:1", workloadImage(t, "mirrored"))
		runImage(t, c, "mirrored", "origin.test/team/app:1", corev1.PullAlways)
		waitForPin(t, h, "origin.test/team/app:1", false)
	})

	t.Run("pull secret", func(t *testing.T) {
		ref := private.host + "/app:1"
		private.push(t, "app:1", workloadImage(t, "secret"))
		if _, err := h.Try("skerry", "crictl", "pull", ref); err == nil || !strings.Contains(err.Error(), "access denied") {
			t.Fatalf("a pull with no login gave: %v", err)
		}
		c.Kubectl(t, "create", "secret", "docker-registry", "login",
			"--docker-server="+private.host, "--docker-username=pod", "--docker-password=pod-secret")
		runImage(t, c, "secret", ref, corev1.PullIfNotPresent, corev1.LocalObjectReference{Name: "login"})
	})

	t.Run("a list is pulled through the proxy, retried and pinned", func(t *testing.T) {
		const ref = "proxied.test/listed:1"
		drop(t, "wanted.txt", "# wanted\r\n"+ref+"\r\n")
		waitForImageProblems(t, h, "wanted.txt", "not found")
		proxy.push(t, "listed:1", workloadImage(t, "listed"))
		waitForImageProblems(t, h)
		h.Run(t, "skerry", "crictl", "pull", ref) // must keep the pin
		waitForPin(t, h, ref, true)
		drop(t, "wanted.txt", "# nothing\n")
		waitForPin(t, h, ref, false)
	})

	t.Run("a restart imports only what is missing", func(t *testing.T) {
		h.Run(t, "skerry", "ctr", "images", "remove", "images.test/late:1")
		h.Run(t, "skerry", "ctr", "images", "tag", "--force", "images.test/docker:1", pause)
		server.Stop(t)
		if text := server.Log(t); strings.Contains(text, "-secret") {
			t.Errorf("a password is in the log:\n%s", text)
		}
		server = h.Start(t, "skerry", "server", flag)
		server.WaitForLog(t, harness.ReadyLine)
		if text := server.Log(t); strings.Count(text, "Imported") != 1 || !strings.Contains(text, "from late.tar") {
			t.Errorf("want one import, of late.tar, in:\n%s", text)
		}
		if waitForPin(t, h, pause, true) == waitForPin(t, h, "images.test/docker:1", true) {
			t.Error("the pause image did not get its tag back")
		}
	})

	t.Run("the folder is removed and made again", func(t *testing.T) {
		remove(t, "")
		waitForPin(t, h, "images.test/late:1", false)
		waitForPin(t, h, pause, true)
		drop(t, "again.tar", late)
		waitForPin(t, h, "images.test/late:1", true)
	})
}

func workloadImage(t *testing.T, version string) v1.Image {
	t.Helper()
	spec, err := harness.WorkloadSpec(version)
	harness.Must(t, err)
	image, err := spec.Image()
	harness.Must(t, err)
	return image
}

// runImage runs a pod whose image must be the workload of that version.
func runImage(t *testing.T, c *harness.Cluster, version, ref string, policy corev1.PullPolicy, secrets ...corev1.LocalObjectReference) {
	t.Helper()
	pod := harness.Pod(version, "serve")
	pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy, pod.Spec.ImagePullSecrets = ref, policy, secrets
	c.RunPod(t, pod)
	out, err := c.Exec(pod.Name, "env", "WORKLOAD_VERSION")
	if err != nil || strings.TrimSpace(out) != version {
		t.Fatalf("%s has version %q, want %q: %v", ref, out, version, err)
	}
}

// waitForPin waits until the kubelet would see an image pinned or not, and returns its id.
func waitForPin(t *testing.T, h *harness.Host, ref string, pinned bool) (id string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to have pinned=%t", ref, pinned), func() error {
		out, err := h.Try("skerry", "crictl", "inspecti", "--quiet", ref)
		if err != nil {
			return err
		}
		var image struct {
			Status struct {
				ID     string
				Pinned bool
			}
		}
		if err := json.Unmarshal([]byte(out), &image); err != nil {
			return err
		}
		if id = image.Status.ID; image.Status.Pinned != pinned {
			return errors.New(out)
		}
		return nil
	})
	return id
}

// waitForImageProblems waits until `skerry status` gives a cause with these
// words and a fix or, given no words, no cause.
func waitForImageProblems(t *testing.T, h *harness.Host, words ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the status of images to say %q", words), func() error {
		status, err := h.Status()
		if err != nil {
			return err
		}
		images := status.Component("images")
		if images.State == "" || (images.Fix != "") != (len(words) > 0) || len(words) == 0 && images.Cause != "" {
			return fmt.Errorf("it is %+v", images)
		}
		return harness.Contains(images.Cause, words...)
	})
}

func dockerArchive(t *testing.T, ref string, image v1.Image) string {
	t.Helper()
	tag, err := name.NewTag(ref)
	harness.Must(t, err)
	var out strings.Builder
	harness.Must(t, tarball.Write(tag, image, &out))
	return out.String()
}

// ociArchive puts the image in an index of its own, as buildx does.
func ociArchive(t *testing.T, refName string, image v1.Image) string {
	t.Helper()
	config, err := image.ConfigFile()
	harness.Must(t, err)
	index := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	dir, err := layout.Write(t.TempDir(), empty.Index)
	harness.Must(t, err)
	harness.Must(t, dir.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": refName})))
	return throughWriter(t, "", func(out io.Writer) (io.WriteCloser, error) {
		w := tar.NewWriter(out)
		return w, w.AddFS(os.DirFS(string(dir)))
	})
}

func gzipped(t *testing.T, data string) string {
	return throughWriter(t, data, func(out io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(out), nil })
}

func zstandard(t *testing.T, data string) string {
	return throughWriter(t, data, func(out io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(out) })
}

func throughWriter(t *testing.T, data string, open func(io.Writer) (io.WriteCloser, error)) string {
	t.Helper()
	var out bytes.Buffer
	w, err := open(&out)
	harness.Must(t, err)
	_, err = io.Copy(w, strings.NewReader(data))
	harness.Must(t, errors.Join(err, w.Close()))
	return out.String()
}

// testRegistry listens inside a host. The test fills it by a door with no lock.
type testRegistry struct {
	host, ca string
	backDoor *httptest.Server
}

// startRegistry serves HTTPS to one user, whose password is USER-secret, or
// plain HTTP to all if user is empty.
func startRegistry(t *testing.T, h *harness.Host, user string) *testRegistry {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	handler := registry.New(registry.Logger(quiet))
	listener, err := h.Listen("tcp", h.IP+":0")
	harness.Must(t, err)
	r := &testRegistry{host: listener.Addr().String(), backDoor: httptest.NewServer(handler)}
	t.Cleanup(r.backDoor.Close)
	if user != "" {
		chain, key, err := cert.GenerateSelfSignedCertKey(h.IP, nil, nil)
		harness.Must(t, err)
		pair, err := tls.X509KeyPair(chain, key)
		harness.Must(t, err)
		r.ca, listener = string(chain), tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}})
	}
	server := &http.Server{ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if given, password, _ := req.BasicAuth(); user != "" && (given != user || password != user+"-secret") {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, req)
	})}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	t.Cleanup(func() { harness.Must(t, server.Close()) })
	return r
}

func (r *testRegistry) push(t *testing.T, repositoryAndTag string, image v1.Image) {
	t.Helper()
	tag, err := name.NewTag(r.backDoor.Listener.Addr().String() + "/" + repositoryAndTag)
	harness.Must(t, err)
	harness.Must(t, remote.Write(tag, image, remote.WithContext(t.Context())))
}
