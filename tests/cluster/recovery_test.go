package cluster

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

func TestControlProcessIsRestarted(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	readyNotices := listenAsSystemd(t, h)
	c := harness.StartCluster(t, h)
	url := runBehindService(t, c, harness.Pod("web", "serve"))
	before := h.Call(t, url)

	// Holding its port keeps the API down for as long as the test needs.
	var port net.Listener
	harness.Eventually(t, "the API's port", func() (err error) {
		for _, control := range hostProcesses(t, h, isControl) {
			_ = syscall.Kill(control.PID, syscall.SIGKILL) // it may have just died
		}
		port, err = h.Listen("tcp", ":6443")
		return err
	})
	harness.Eventually(t, "status to give a cause and a fix", func() error {
		status, err := h.Status()
		explained := slices.ContainsFunc(status.Components, func(c harness.Component) bool {
			return strings.Contains(c.Cause, "6443") && c.Fix != ""
		})
		if err == nil && (status.Healthy || status.ExitedZero || !explained || status.Component("containerd").State != "ok") {
			err = fmt.Errorf("%+v", status)
		}
		return err
	})
	expectSameRun(t, before, h.Call(t, url))

	harness.Must(t, port.Close())
	waitUntilHealthy(t, h)
	c.RunPod(t, harness.Pod("client", "serve"))
	expectSameRun(t, before, c.CallFromPod(t, "client", "http://web"))

	c.Server.Stop(t)
	if n := readyNotices(); n != 1 {
		t.Errorf("the service manager got READY=1 %d times", n)
	}
}

// listenAsSystemd sets NOTIFY_SOCKET. The result stops listening and tells how
// often READY=1 came.
func listenAsSystemd(t *testing.T, h *harness.Host) func() int {
	socket, err := net.ListenPacket("unixgram", h.Path("/run/notify"))
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, socket.Close()) })
	h.Env = append(h.Env, "NOTIFY_SOCKET=/run/notify")
	count := make(chan int, 1)
	go func() {
		ready, message := 0, make([]byte, 4096)
		for {
			n, _, err := socket.ReadFrom(message)
			if err != nil {
				count <- ready
				return
			}
			ready += strings.Count(string(message[:n]), "READY=1")
		}
	}()
	return func() int {
		harness.Must(t, socket.SetReadDeadline(time.Now()))
		return <-count
	}
}

func TestDeletedNodeRegistersAgain(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	c.RunPod(t, harness.Pod("early", "serve"))
	c.Kubectl(t, "delete", "node", c.Name)
	harness.Eventually(t, "the node to register again", func() error {
		_, err := c.Client.CoreV1().Nodes().Get(t.Context(), c.Name, metav1.GetOptions{})
		return err
	})
	runBehindService(t, c, harness.Pod("web", "serve"))
	c.RunPod(t, harness.Pod("client", "serve"))
	c.CallFromPod(t, "client", "http://web")
	waitUntilHealthy(t, c.Host)
	if !c.Server.Running() {
		t.Error("the server's process ended")
	}
}

func TestDamagedDataDirectory(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	first := harness.StartCluster(t, h)
	keepsakes := createHiddenSecrets(t, first, 1)
	first.Server.Stop(t)
	caKeys, leaves := findCertificates(t, h)

	// replace changes a file until the subtest ends.
	replace := func(t *testing.T, path, text string) {
		original := h.ReadFile(t, path)
		h.WriteFile(t, path, text, 0o600)
		t.Cleanup(func() { h.WriteFile(t, path, original, 0o600) })
	}

	t.Run("a newer format is refused untouched", func(t *testing.T) {
		const file = dataDir + "/format-version"
		if version := strings.TrimSpace(h.ReadFile(t, file)); version != "1" {
			t.Errorf("the format is %q, want 1", version)
		}
		replace(t, file, "2\n")
		before := fingerprint(t, h, dataDir)
		expectRefusal(t, h, nil, dataDir, "format", "Fix:")
		if after := fingerprint(t, h, dataDir); !slices.Equal(before, after) {
			t.Errorf("these changed: %q", slices.DeleteFunc(after, func(line string) bool { return slices.Contains(before, line) }))
		}
	})

	const ringFile = dataDir + "/server/keys.json"
	t.Run("newer keys are refused untouched", func(t *testing.T) {
		replace(t, ringFile, strings.Replace(h.ReadFile(t, ringFile), `"version":1`, `"version":2`, 1))
		before := fingerprint(t, h, dataDir+"/server")
		expectRefusal(t, h, nil, "format version 2", "Fix:")
		if !slices.Equal(before, fingerprint(t, h, dataDir+"/server")) {
			t.Error("the server's files changed")
		}
	})

	t.Run("losing both copies of a CA is refused", func(t *testing.T) {
		replace(t, ringFile, "")
		replace(t, caKeys[0], h.ReadFile(t, caKeys[0])[:60])
		before := fingerprint(t, h, dataDir+"/server")
		expectRefusal(t, h, nil, ringFile, "lost or damaged", "Fix:")
		if !slices.Equal(before, fingerprint(t, h, dataDir+"/server")) {
			t.Error("the server's files changed")
		}
	})

	// expectRestored empties files and starts the server, which must write the first ones as they were.
	expectRestored := func(t *testing.T, same, others []string, flags ...string) *harness.Cluster {
		before := h.Run(t, "cat", same...)
		for _, file := range slices.Concat(same, others) {
			harness.Must(t, os.Truncate(h.Path(file), 0))
		}
		c := harness.StartCluster(t, h, flags...)
		if h.Run(t, "cat", same...) != before {
			t.Errorf("%q are not as they were", same)
		}
		// The first credentials work only if the CAs are the same.
		expectHiddenSecrets(t, first, keepsakes)
		return c
	}

	step(t, "the keyring is restored from the files and the datastore", func(t *testing.T) {
		expectRestored(t, []string{ringFile}, nil, "--disable-agent").Server.Stop(t)
	})

	t.Run("CAs are restored from the keyring, and other certificates made anew", func(t *testing.T) {
		same := append(caKeys, serverTLSDir+"server-ca.crt", serverTLSDir+"service.key", harness.TokenFile)
		c := expectRestored(t, same, append(leaves, harness.Kubeconfig))
		c.RunPod(t, harness.Pod("web", "serve"))
		expectInPod(t, c, "web", "v1", "env", "WORKLOAD_VERSION")
	})
}

// findCertificates returns the keys of the CAs, and every other certificate.
func findCertificates(t *testing.T, h *harness.Host) (caKeys, leaves []string) {
	for _, dir := range []string{dataDir + "/server/tls", dataDir + "/agent/tls"} {
		walkFiles(t, h, dir, func(path string, _ fs.FileInfo, data []byte) {
			stem, isCertificate := strings.CutSuffix(path, ".crt")
			if !isCertificate {
				return
			}
			chain, err := cert.ParseCertsPEM(data)
			harness.Must(t, err)
			if !chain[0].IsCA {
				leaves = append(leaves, path)
			} else if h.Exists(stem + ".key") {
				caKeys = append(caKeys, stem+".key")
			}
		})
	}
	if len(caKeys) == 0 || len(leaves) == 0 {
		t.Fatalf("found CA keys %v and certificates %v, want some of each", caKeys, leaves)
	}
	return caKeys, leaves
}
