package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skerry/datastore"
	"skerry/datastore/snapshot"
	"skerry/tests/harness"
)

// addOpenRC unpacks Debian's OpenRC in a host, which then looks booted by it.
func addOpenRC(t *testing.T, h *harness.Host) {
	t.Helper()
	download := exec.CommandContext(t.Context(), "apt-get", "download", "openrc", "librc1", "libeinfo1")
	download.Dir = t.TempDir()
	if out, err := download.CombinedOutput(); err != nil {
		t.Skipf("this test needs Debian's OpenRC packages: %v\n%s", err, out)
	}
	packages, _ := filepath.Glob(download.Dir + "/*.deb") // the pattern is valid
	h.Run(t, "sh", "-c", "rm -rf /usr/local/sbin/systemctl /etc/init.d/* /etc/runlevels")
	for _, file := range packages {
		deb, err := os.ReadFile(file)
		harness.Must(t, err)
		h.WriteFile(t, "/tmp/package.deb", string(deb), 0o644)
		h.Run(t, "sh", "-c", "dpkg-deb --fsys-tarfile /tmp/package.deb | tar -x -C / --keep-directory-symlink --exclude='./etc/init.d/*'")
	}
	h.Run(t, "sh", "-c", "mkdir -p /run/openrc /etc/runlevels/default && echo default >/run/openrc/softlevel && rc-update --update")
}

func TestAirgapInstallUnderOpenRC(t *testing.T) {
	harness.Slow(t, "airgap")
	t.Parallel()
	h := bareHost(t, harness.NewNetwork(t), "server")
	addOpenRC(t, h)
	publishRelease(t, h, releaseFolder, harness.SkerryBinary())
	before := footprint(t, h)

	out := h.Run(t, "env", "CONTAINERD_ODD="+awkwardValue, "sh", releaseFolder+"/install.sh", "--etcd-snapshot-dir", "/var/"+awkwardValue)
	expectText(t, out, "/etc/init.d/skerry", "is ready")
	expectText(t, h.Run(t, "rc-update", "show", "default"), "skerry")
	pid, args, env := serviceProcess(t, h)
	if !slices.Contains(env, "CONTAINERD_ODD="+awkwardValue) || !slices.Contains(args, "--etcd-snapshot-dir=/var/"+awkwardValue) {
		t.Errorf("the service has the arguments %q and the variables %q", args, env)
	}
	expectText(t, h.Run(t, "skerry", "service", "install"), "not restarted")

	h.Run(t, "kill", pid)
	harness.Eventually(t, "OpenRC to start Skerry again", func() error {
		return harness.Contains(strings.Replace(h.ReadFile(t, "/var/log/skerry.log"), harness.ReadyLine, "", 1), harness.ReadyLine)
	})
	h.Run(t, "skerry", "killall")
	_, err := h.Try("rc-service", "skerry", "status")
	expectError(t, err, "stopped")

	h.Run(t, "skerry", "uninstall", "--purge")
	expectFootprint(t, h, before)
}

func TestAirgapInstallerUpgradesARunningNode(t *testing.T) {
	harness.Slow(t, "airgap")
	t.Parallel()
	h := bareHost(t, harness.NewNetwork(t), "server")
	publishRelease(t, h, releaseFolder, harness.SkerryBinary())
	h.Run(t, "sh", releaseFolder+"/install.sh")
	rerunWith := func(b harness.Build) *harness.Process {
		harness.Must(t, os.WriteFile(h.Path("/var/"+b.Version), b.Data, 0o644))
		publishRelease(t, h, "/var/www/"+b.Version, "/var/"+b.Version)
		return h.Start(t, "sh", "/var/www/"+b.Version+"/install.sh")
	}

	rerunWith(harness.NextBuild(t, 2)).WaitForLog(t, "is not supported")
	next := harness.NextBuild(t, 1)
	rerun := rerunWith(next)
	rerun.WaitForLog(t, "Skerry "+next.Version+" is ready")
	expectText(t, rerun.Log(t), "Upgraded from", "The snapshot from before", "not restarted")
	expectText(t, h.Run(t, "skerry", "version"), next.Version)

	// What an uninstall keeps must not stand in the way of a new cluster with another token.
	expectText(t, h.Run(t, "skerry", "uninstall"), "snapshots", "snapshot-token-")
	if h.Exists("/usr/local/bin/.skerry-upgrade") {
		t.Error("the upgrade's folder is left")
	}
	expectText(t, h.Run(t, "sh", releaseFolder+"/install.sh", "--token=another"), "is ready")
}

func TestAirgapUninstallKeepsWhatIsNotItsOwn(t *testing.T) {
	harness.Slow(t, "airgap")
	t.Parallel()
	const storage, shared = "/var/lib/skerry/storage", "/var/shared"
	h := harness.NewHost(t)
	h.Run(t, "sh", "-c", `mkdir -p $0 /var/disk && mount --bind /var/disk $0`, storage)
	c := harness.StartCluster(t, h)
	c.Apply(t, fmt.Sprintf(volumePod, "server", harness.Image))
	c.WaitForPod(t, "server", "to be ready", harness.IsReady)
	own := strings.TrimSpace(h.Run(t, "skerry", "snapshot", "save", "--dir", shared))
	var theirs strings.Builder
	harness.Must(t, snapshot.Write(&theirs, snapshot.Header{Node: "eu-server"}, func(func(datastore.Record) error) error { return nil }, false))
	h.WriteFile(t, shared+"/on-demand-eu-server-1700000000", theirs.String(), 0o600)

	// The settings know of no snapshot.
	expectText(t, h.Run(t, "skerry", "uninstall"), "snapshot-token-")
	h.WriteFile(t, "/etc/skerry/config.yaml", "etcd-snapshot-dir: "+shared, 0o600)
	h.Run(t, "skerry", "uninstall", "--purge")
	expectText(t, h.Run(t, "ls", "/var/disk", shared), "pvc-", "eu-server")
	if h.Exists(own) {
		t.Error("its own snapshot is left")
	}
}

func TestAirgapJoinLinePinsEveryServer(t *testing.T) {
	harness.Slow(t, "airgap")
	t.Parallel()
	servers := harness.StartRaft(t, 2)
	first, second := servers[0], servers[1]
	fetch, _, _ := strings.Cut(first.Run(t, "skerry", "token", "create", "--print-join", "--server", second.URL()), " | ")
	expectText(t, first.Run(t, "sh", "-c", fetch), "service install")
	own, _, _ := strings.Cut(first.Run(t, "skerry", "token", "create", "--print-join"), " | ")
	_, err := first.Try("sh", "-c", strings.Replace(own, first.URL(), second.URL(), 1))
	expectError(t, err, "does not match pinned")
}
