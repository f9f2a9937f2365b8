package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/release"
	"skerry/internal/signing"
	"skerry/internal/supervise"
	"skerry/tests/harness"
)

const trialBinary = "/usr/local/bin/.skerry-upgrade/skerry.next"

// upgradeStatus is the report of `skerry upgrade`.
type upgradeStatus struct {
	Machine struct {
		State, Cause, Snapshot string
		Starts                 int
	}
	Cluster struct {
		Stopped  string
		Machines map[string]struct{ Step, Cause string }
	}
}

func runUpgrade(t *testing.T, h *harness.Host, args ...string) (status upgradeStatus, err error) {
	t.Helper()
	p := h.Start(t, "sh", append([]string{"-c", `skerry upgrade -o json --watch 2s "$@" >/tmp/upgrade.json`, "sh"}, args...)...)
	const mostMachines = 5
	if code := p.WaitUpTo(t, mostMachines*harness.Patience); code != 0 {
		err = fmt.Errorf("exit code %d: %s", code, p.Log(t))
	}
	_ = json.Unmarshal([]byte(h.ReadFile(t, "/tmp/upgrade.json")), &status) // a refusal prints no report
	return status, err
}

// expectRunning checks the installed binary, and that it is the one that runs.
func expectRunning(t *testing.T, h *harness.Host, p *harness.Process, version string) {
	t.Helper()
	harness.Eventually(t, h.Name+" to run "+version, func() error {
		running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", p.PID()))
		installed, _ := os.Stat(h.Path(harness.Installed))
		if err != nil || !os.SameFile(running, installed) || h.Exists(trialBinary) {
			return fmt.Errorf("it does not run the installed binary alone (%v)", err)
		}
		return harness.Contains(h.Run(t, "skerry", "version"), "skerry "+version+" ")
	})
	waitUntilHealthy(t, h)
}

func currentVersion(t *testing.T) string {
	t.Helper()
	b, err := release.Inspect(harness.SkerryBinary())
	harness.Must(t, err)
	return b.Version
}

func startInstalled(t *testing.T, h *harness.Host, flags ...string) *harness.Cluster {
	t.Helper()
	h.InstallBinary(t)
	return harness.StartCluster(t, h, flags...)
}

func addInstalledAgent(t *testing.T, c *harness.Cluster, name string) *harness.Agent {
	t.Helper()
	h := c.LAN.NewHost(t, name)
	h.InstallBinary(t)
	return c.AddAgent(t, h)
}

func TestUpgrade(t *testing.T) {
	t.Parallel()
	c := startInstalled(t, harness.NewHost(t))
	edge := addInstalledAgent(t, c, "edge")
	signer, old, next := c.TrustNewKey(t), currentVersion(t), harness.NextBuild(t, 1)
	for _, h := range []*harness.Host{c.Host, edge.Host} {
		defer keepCalling(t, h, runBehindService(t, c, harness.PodOn(h.Name, h.Name, "serve")))()
	}

	t.Run("a release that cannot start is rolled back, and stops the cluster's upgrade", func(t *testing.T) {
		c.AddRelease(t, "/var/lib/usb/bad", harness.NextBuild(t, 1).Broken(), signer)
		status, err := runUpgrade(t, c.Host, "--cluster", "/var/lib/usb/bad")
		expectError(t, err, "exit code 1")
		expectText(t, status.Cluster.Stopped, "server failed", "failed 3 starts")
		if step := status.Cluster.Machines["edge"].Step; step != "waiting" && step != "offline" || edge.Exists(trialBinary) {
			t.Fatalf("the agent is %s", step)
		}
		expectRunning(t, c.Host, c.Server, old)
	})
	t.Run("a good one reaches the server and then the agent", func(t *testing.T) {
		c.AddRelease(t, "/var/lib/usb/good", next, signer)
		status, err := runUpgrade(t, c.Host, "--cluster", "/var/lib/usb/good")
		harness.Must(t, err)
		if step := status.Cluster.Machines["edge"].Step; step != "done" {
			t.Fatalf("the agent is %s", step)
		}
		expectRunning(t, c.Host, c.Server, next.Version)
		expectRunning(t, edge.Host, edge.Process, next.Version)
		status, err = runUpgrade(t, c.Host, "--status")
		harness.Must(t, err)
		c.Run(t, "skerry", "snapshot", "verify", status.Machine.Snapshot)
	})
	t.Run("rolling back loses no write", func(t *testing.T) {
		c.Kubectl(t, "create", "configmap", "after-upgrade")
		_, err := runUpgrade(t, c.Host, "--rollback")
		harness.Must(t, err)
		expectRunning(t, c.Host, c.Server, old)
		c.Kubectl(t, "get", "configmap", "after-upgrade")
		_, err = runUpgrade(t, c.Host, "--rollback")
		expectError(t, err, "no earlier binary")
	})
}

// keepCalling expects the same run of a pod to answer every call, until stop.
func keepCalling(t *testing.T, h *harness.Host, url string) (stop func()) {
	t.Helper()
	first := h.Call(t, url)
	ctx, cancel := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	calling.Go(func() {
		for supervise.Sleep(ctx, 50*time.Millisecond) {
			if reply, err := harness.ParseReply(h.Get(url)); err != nil || !reply.Started.Equal(first.Started) {
				t.Errorf("at %s, the Service on %s answered %+v: %v", time.Now().Format(time.StampMilli), h.Name, reply, err)
				supervise.Sleep(ctx, time.Second)
			}
		}
	})
	return func() {
		cancel()
		calling.Wait()
	}
}

func TestAirgapUpgradeRefusals(t *testing.T) {
	harness.Slow(t, "airgap")
	t.Parallel()
	h := harness.NewHost(t)
	c := startInstalled(t, h)
	signer, next := c.TrustNewKey(t), harness.NextBuild(t, 1)
	stranger, err := signing.NewSigner()
	harness.Must(t, err)
	file := "/var/lib/usb/r/" + release.FileName(release.Here())
	refuse := func(parts string, args ...string) {
		t.Helper()
		_, err := runUpgrade(t, h, args...)
		expectError(t, err, parts, "Fix: ")
		if h.Exists(trialBinary) || strings.Count(c.Server.Log(t), "Starting Skerry") != 1 {
			t.Fatal("something has changed")
		}
	}
	h.AddRelease(t, "/var/lib/usb/r", next, stranger)
	refuse("no trusted key", "/var/lib/usb/r")
	h.AddRelease(t, "/var/lib/usb/r", harness.NextBuild(t, 2), signer)
	refuse("is not supported", file)
	refuse("is not supported", "--cluster", file)
	h.Run(t, "truncate", "--size=-1", file)
	refuse("cut short", "/var/lib/usb/r")
	refuse("cut short", file, "--sha256", fmt.Sprintf("%x", sha256.Sum256(next.Data)))
	refuse("no such file", "/var/lib/usb/missing")
	h.WriteFile(t, "/var/lib/usb/notes", "text", 0o644)
	refuse("nothing can be verified", "/var/lib/usb/notes")
	refuse("not a Skerry binary", "/var/lib/usb/notes", "--sha256", fmt.Sprintf("%x", sha256.Sum256([]byte("text"))))

	t.Run("an agent trusts its server's key, and a release or a bundle may be at a URL", func(t *testing.T) {
		edge := addInstalledAgent(t, c, "edge")
		h.AddRelease(t, "/var/lib/usb/r", next, c.TrustNewKey(t)) // which is newer than the agent's link
		listener, err := h.Listen("tcp", ":8000")
		harness.Must(t, err)
		web := &http.Server{Handler: http.FileServer(http.Dir(h.Path("/var/lib/usb/r")))}
		defer web.Close()
		go func() { _ = web.Serve(listener) }()
		_, err = runUpgrade(t, edge.Host, "http://"+h.IP+":8000")
		harness.Must(t, err)
		expectRunning(t, edge.Host, edge.Process, next.Version)
		h.Run(t, "skerry", "bundle", "keygen", "/var/lib/usb/operator")
		h.Run(t, "cp", "/var/lib/usb/operator.pub", "/etc/skerry/trusted-keys.d/")
		h.Run(t, "skerry", "bundle", "create", "/var/lib/usb/r/site.tar", "--key", "/var/lib/usb/operator.key", "--binary", file)
		_, err = runUpgrade(t, h, "http://"+h.IP+":8000/site.tar")
		harness.Must(t, err)
		expectRunning(t, h, c.Server, next.Version)
		_, err = runUpgrade(t, edge.Host, harness.SkerryBinary(), "--sha256", strings.Fields(edge.Run(t, "sha256sum", harness.SkerryBinary()))[0])
		expectError(t, err, "is older than", "--rollback")
	})
}

func TestAirgapUpgradeFaults(t *testing.T) {
	harness.Slow(t, "airgap")
	t.Parallel()
	h := harness.NewHost(t)
	c := startInstalled(t, h)
	old, next := currentVersion(t), harness.NextBuild(t, 1)
	h.AddRelease(t, "/var/lib/usb/r", next, c.TrustNewKey(t))
	h.Sync(t)
	// begin returns once the new release serves the API.
	begin := func(t *testing.T, flags ...string) {
		_, err := runUpgrade(t, h, append([]string{"/var/lib/usb/r", "--no-wait", "--watch", "1h"}, flags...)...)
		harness.Must(t, err)
		waitUntilHealthy(t, h)
	}
	expectRolledBack := func(t *testing.T, write string, cause ...string) {
		expectRunning(t, h, c.Server, old)
		status, err := runUpgrade(t, h, "--status")
		harness.Must(t, err)
		expectText(t, status.Machine.State+": "+status.Machine.Cause, append(cause, "rolled-back")...)
		_, err = c.Client.CoreV1().ConfigMaps("default").Get(t.Context(), write, metav1.GetOptions{})
		harness.Must(t, err)
	}

	t.Run("by hand, during the trial", func(t *testing.T) {
		begin(t)
		c.Kubectl(t, "create", "configmap", "by-hand")
		_, err := runUpgrade(t, h, "/var/lib/usb/r")
		expectError(t, err, "under way")
		_, err = runUpgrade(t, h, "--rollback")
		harness.Must(t, err)
		expectRolledBack(t, "by-hand", "by hand")
	})
	t.Run("unhealthy", func(t *testing.T) {
		begin(t, "--timeout", "1m")
		c.Kubectl(t, "create", "configmap", "unhealthy")
		for _, p := range hostProcesses(t, h, isControl) {
			harness.Must(t, syscall.Kill(p.PID, syscall.SIGSTOP))
		}
		expectRolledBack(t, "unhealthy", "did not become healthy", "control")
	})
	// A stop on request is no failure, and three power cuts are.
	begin(t)
	c.Kubectl(t, "create", "configmap", "cuts")
	c.Server.Stop(t)
	for cut := 1; cut <= 3; cut++ {
		c = harness.StartCluster(t, h)
		expectText(t, c.Server.Log(t), fmt.Sprintf("(start %d of 3)", cut), "Starting Skerry "+next.Version)
		harness.Must(t, h.PowerCut())
		harness.Must(t, h.Boot())
	}
	c = harness.StartCluster(t, h)
	expectRolledBack(t, "cuts", "failed 3 starts", "went down")
}

func TestAirgapUpgradeOfSeveralServers(t *testing.T) {
	harness.Slow(t, "airgap")
	lan := harness.NewNetwork(t)
	servers := []*harness.Cluster{startInstalled(t, lan.NewHost(t, "server1"), "--cluster-init")}
	c := servers[0]
	for _, name := range []string{"server2", "server3"} {
		servers = append(servers, startInstalled(t, lan.NewHost(t, name), c.JoinFlags(t)...))
	}
	away, full := addInstalledAgent(t, c, "away"), addInstalledAgent(t, c, "full")
	old, next := currentVersion(t), harness.NextBuild(t, 1)
	c.AddRelease(t, "/var/lib/usb/r", next, c.TrustNewKey(t))
	away.Cut(t)
	full.Run(t, "sh", "-c", "mkdir /usr/local/bin/.skerry-upgrade && mount -t tmpfs -o size=1m tmpfs /usr/local/bin/.skerry-upgrade")

	status, err := runUpgrade(t, c.Host, "--cluster", "/var/lib/usb/r")
	expectError(t, err, "exit code 1")
	expectText(t, status.Cluster.Stopped, "full failed", "free some space")
	for _, s := range servers {
		expectRunning(t, s.Host, s.Server, next.Version)
	}
	expectRunning(t, full.Host, full.Process, old)

	full.Run(t, "umount", "/usr/local/bin/.skerry-upgrade")
	status, err = runUpgrade(t, c.Host, "--cluster", "/var/lib/usb/r")
	harness.Must(t, err)
	if step := status.Cluster.Machines["away"].Step; step != "offline" {
		t.Fatalf("the agent that is cut off is %s", step)
	}
	expectRunning(t, full.Host, full.Process, next.Version)

	// Another server than the one that was given the release has it too.
	harness.Must(t, c.PowerCut())
	sum := fmt.Sprintf("%x", sha256.Sum256(next.Data))
	harness.Eventually(t, "a new leader", func() error {
		_, err := servers[1].TryKubectl("", "get", "nodes")
		return err
	})
	_, err = runUpgrade(t, servers[1].Host, "--cluster", "/var/lib/skerry/depot/blobs/sha256-"+sum, "--sha256", sum)
	expectError(t, err, "server1 is not ready")
	lan.Heal(t)
	expectRunning(t, away.Host, away.Process, next.Version)
}
