package cluster

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"skerry/internal/certs"
	"skerry/internal/nshost"
	"skerry/tests/harness"
)

const serverTLSDir = dataDir + "/server/tls/"

func checkCertificateCommands(t *testing.T, c *harness.Cluster) {
	c.RunPod(t, harness.Pod("web", "serve"))
	expectText(t, c.Run(t, "skerry", "certificate", "check"), "server/tls/server-ca.crt", "server/tls/client-admin.crt", "agent/tls/serving.crt", "ok")
	_, files := findCertificates(t, c.Host)
	before, processes := readLeaves(t, c.Host, files), skerryProcesses(t, c.Host)

	_, err := c.Try("skerry", "certificate", "rotate", "--service=nonesuch")
	expectError(t, err, "nonesuch", "api-server")
	c.Run(t, "skerry", "certificate", "rotate", "--service=admin")
	for file, now := range readLeaves(t, c.Host, files) {
		if replaced := !now.Equal(before[file]); replaced != strings.HasSuffix(file, "client-admin.crt") {
			t.Errorf("after rotating the admin's, that %s was replaced is %t", file, replaced)
		}
	}

	before = readLeaves(t, c.Host, files)
	expectText(t, c.Run(t, "skerry", "certificate", "rotate"), "Replaced the certificates")
	for file, now := range readLeaves(t, c.Host, files) {
		if now.Equal(before[file]) || certs.SameKey(now.PublicKey, before[file].PublicKey) == strings.HasPrefix(file, serverTLSDir) {
			t.Errorf("%s was kept, or is a server's with its old key, or a node's with a new one", file)
		}
	}
	expectCertificatesInUse(t, c)
	expectReachable(t, c, "web")
	expectNoRestart(t, c.Host, processes)
}

func TestControlCertificatesRenew(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t), "--cluster-init")
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	c.RunPod(t, harness.PodOn("server", "near", "serve"))
	c.RunPod(t, harness.PodOn("edge", "far", "serve"))
	_, files := findCertificates(t, c.Host)
	soon, past := time.Now().AddDate(0, 0, 30), time.Now().AddDate(0, 0, -30)
	expectRenewed := func(t *testing.T, c *harness.Cluster) {
		for _, h := range []*harness.Host{c.Host, edge.Host} {
			harness.Eventually(t, "new certificates on "+h.Name, func() error {
				out, err := h.Try("skerry", "certificate", "check")
				if strings.Contains(out, "expiring") {
					return errors.New(out)
				}
				return err
			})
		}
		expectCertificatesInUse(t, c)
		expectServed(t, edge.Host, "10250", nodeCertificates()[1])
		expectReachable(t, c, "near", "far")
		waitUntilHealthy(t, c.Host)
	}

	for _, round := range []struct {
		state string
		end   time.Time
	}{{"expiring", soon}, {"expired", past}} {
		step(t, round.state+" while running", func(t *testing.T) {
			onServer, onEdge := skerryProcesses(t, c.Host), skerryProcesses(t, edge.Host)
			redateLeaves(t, c.Host, c.Host, files, round.end)
			redateLeaves(t, c.Host, edge.Host, nodeCertificates(), round.end)
			expectRenewed(t, c)
			expectNoRestart(t, c.Host, onServer)
			expectNoRestart(t, edge.Host, onEdge)
		})
	}

	step(t, "expired while off", func(t *testing.T) {
		edge.Process.Stop(t)
		c.Server.Stop(t)
		redateLeaves(t, c.Host, c.Host, files, past)
		redateLeaves(t, c.Host, edge.Host, nodeCertificates(), past)
		for _, h := range []*harness.Host{c.Host, edge.Host} {
			_, err := h.Try("skerry", "certificate", "check")
			expectError(t, err, "expired", "Fix:")
		}
		edge.StartAgent(t, "--server", c.URL())
		expectRenewed(t, harness.StartCluster(t, c.Host))
	})
}

func readLeaves(t *testing.T, h *harness.Host, files []string) map[string]*x509.Certificate {
	leaves := map[string]*x509.Certificate{}
	for _, file := range files {
		leaves[file] = readCertificate(t, h, file)
	}
	return leaves
}

// redateLeaves has a server's CAs sign certificates again, with another end.
// The clock is the machine's, and cannot be moved.
func redateLeaves(t *testing.T, server, h *harness.Host, files []string, end time.Time) {
	t.Helper()
	caKeys, _ := findCertificates(t, server)
	for file, leaf := range readLeaves(t, h, files) {
		issuer := func(key string) *x509.Certificate {
			return readCertificate(t, server, strings.TrimSuffix(key, ".key")+".crt")
		}
		i := slices.IndexFunc(caKeys, func(key string) bool { return leaf.CheckSignatureFrom(issuer(key)) == nil })
		if i < 0 {
			t.Fatalf("none of %q signed %s", caKeys, file)
		}
		key, err := certs.ReadKey(server.Path(caKeys[i]))
		harness.Must(t, err)
		leaf.NotBefore, leaf.NotAfter = end.AddDate(-1, 0, 0), end
		der, err := x509.CreateCertificate(rand.Reader, leaf, issuer(caKeys[i]), leaf.PublicKey, key)
		harness.Must(t, err)
		h.WriteFile(t, file, string(certs.Encode(&x509.Certificate{Raw: der})), 0o644)
	}
}

// expectServed waits until a port shows the certificate that is in a file.
func expectServed(t *testing.T, h *harness.Host, port, file string) {
	t.Helper()
	harness.Eventually(t, h.Name+" to serve "+file+" on port "+port, func() error {
		conn, err := h.DialContext(t.Context(), "tcp", "127.0.0.1:"+port)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		stored, err := cert.CertsFromFile(h.Path(file))
		if err != nil {
			return err
		}
		// The certificate is compared below.
		secure := tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
		if err = secure.HandshakeContext(t.Context()); err == nil && !secure.ConnectionState().PeerCertificates[0].Equal(stored[0]) {
			err = errors.New("it serves another")
		}
		return err
	})
}

// expectCertificatesInUse checks that a server's listeners and its admin kubeconfig follow the files.
func expectCertificatesInUse(t *testing.T, c *harness.Cluster) {
	t.Helper()
	expectServed(t, c.Host, "6443", serverTLSDir+"serving-kube-apiserver.crt")
	expectServed(t, c.Host, "10257", serverTLSDir+"serving-loopback.crt")
	expectServed(t, c.Host, "10259", serverTLSDir+"serving-loopback.crt")
	expectServed(t, c.Host, "10250", nodeCertificates()[1])
	harness.Eventually(t, "the kubeconfig to follow", func() error {
		if string(harness.Connect(t, c.Host, c.Server).Config.CertData) != c.ReadFile(t, serverTLSDir+"client-admin.crt") {
			return errors.New("it has another certificate")
		}
		return nil
	})
}

// skerryProcesses identifies the control process and the node's, which can
// restart under one PID. Each start gives it a new socket.
func skerryProcesses(t *testing.T, h *harness.Host) string {
	var pids []int
	for _, p := range hostProcesses(t, h, func(p nshost.Process) bool { return isControl(p) || isWorkloadServer(p) }) {
		pids = append(pids, p.PID)
	}
	slices.Sort(pids)
	return fmt.Sprint(pids, h.Run(t, "stat", "--format=%y", "/run/skerry/node.sock"))
}

func expectNoRestart(t *testing.T, h *harness.Host, before string) {
	t.Helper()
	if after := skerryProcesses(t, h); after != before {
		t.Errorf("something on %s restarted: %q became %q", h.Name, before, after)
	}
}
