package cluster

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/internal/nshost"
	"skerry/internal/release"
	"skerry/internal/signing"
	"skerry/tests/harness"
)

const (
	releaseFolder  = "/var/www/release"
	releaseAddress = "http://127.0.0.1:8000/release"
	awkwardValue   = `a  b 'c' "d" $HOME $$ %n \n ` + "`id` *"
)

// bareHost has no Skerry, and a stand-in for systemctl.
func bareHost(t *testing.T, lan *harness.Network, name string) *harness.Host {
	t.Helper()
	h := lan.NewHost(t, name)
	standIn, err := os.ReadFile("testdata/systemctl")
	harness.Must(t, err)
	h.WriteFile(t, "/usr/local/sbin/systemctl", string(standIn), 0o755)
	h.Run(t, "rm", "-f", harness.Installed, "/sbin/openrc-run")
	t.Cleanup(func() {
		if log, _ := h.Try("sh", "-c", "tail -n 40 /var/log/stand-in.log /var/log/skerry*.log"); t.Failed() {
			t.Logf("--- %s: the service's log\n%s", name, log)
		}
	})
	return h
}

// publishRelease puts a signed release of a binary in a folder of the host.
func publishRelease(t *testing.T, h *harness.Host, folder, binary string) {
	t.Helper()
	signer, err := signing.NewSigner()
	harness.Must(t, err)
	script, err := os.ReadFile("../../scripts/install.sh")
	harness.Must(t, err)
	key := base64.StdEncoding.EncodeToString(signer.Public().DER())
	h.WriteFile(t, folder+"/install.sh", strings.Replace(string(script), "RELEASE_KEY=''", "RELEASE_KEY='"+key+"'", 1), 0o644)
	h.Run(t, "ln", "-s", binary, folder+"/"+release.FileName(release.Here()))
	h.SignRelease(t, folder, signer)
}

// pipeInstaller runs `curl … | sh`, and returns all that it printed.
func pipeInstaller(h *harness.Host, env []string, args ...string) (string, error) {
	const line = `curl -fsS "$0/install.sh" | INSTALL_K3S_URL=$0 sh -s - "$@" 2>&1`
	return h.Try("env", slices.Concat(env, []string{"sh", "-c", line, releaseAddress}, args)...)
}

// serviceProcess returns the arguments and variables of the running Skerry.
func serviceProcess(t *testing.T, h *harness.Host) (pid string, args, env []string) {
	t.Helper()
	pid = strings.TrimSpace(h.ReadFile(t, "/run/skerry/lock"))
	read := func(file string) []string { return strings.Split(h.Run(t, "cat", "/proc/"+pid+"/"+file), "\x00") }
	return pid, read("cmdline"), read("environ")
}

// footprint is all that an uninstall must leave as it was. It leaves out
// iptables' own tables and chains, which appear on first use, but not rules in them.
func footprint(t *testing.T, h *harness.Host) string {
	t.Helper()
	return h.Run(t, "sh", "-c", `ip -o link | cut -d: -f2; ip route
		nft list ruleset | grep -vE '^table ip6? (filter|nat|mangle) |chain (INPUT|OUTPUT|FORWARD|(PRE|POST)ROUTING) |policy accept;|^\s*}?$'
		cut -d' ' -f5 /proc/self/mountinfo | grep -v '^/run/netns$'
		find /etc/skerry /etc/systemd/system /etc/init.d /etc/runlevels /etc/logrotate.d /usr/local/bin /var/lib /var/log /run/skerry ! -type d ! -name stand-in.log 2>/dev/null | sort`)
}

func expectFootprint(t *testing.T, h *harness.Host, before string) {
	t.Helper()
	if after := footprint(t, h); after != before {
		was, is := strings.Split(before, "\n"), strings.Split(after, "\n")
		t.Errorf("uninstall left %q\nand removed %q",
			slices.DeleteFunc(slices.Clone(is), func(line string) bool { return slices.Contains(was, line) }),
			slices.DeleteFunc(slices.Clone(was), func(line string) bool { return slices.Contains(is, line) }))
	}
	if left := hostProcesses(t, h, func(p nshost.Process) bool { return isShim(p) || p.Name == "skerry" || p.Name == "pause" }); len(left) > 0 {
		t.Errorf("uninstall left the processes %v", left)
	}
}

const volumePod = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: %[1]s}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec:
  nodeSelector: {kubernetes.io/hostname: %[1]s}
  terminationGracePeriodSeconds: 1
  containers:
    - {name: main, image: %[2]s, args: [serve], volumeMounts: [{name: data, mountPath: /data}]}
  volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}]
`

// TestInstallJoinAndUninstall follows two machines from bare to bare. systemd is a stand-in.
func TestInstallJoinAndUninstall(t *testing.T) {
	t.Parallel()
	lan := harness.NewNetwork(t)
	h, edge := bareHost(t, lan, "server"), bareHost(t, lan, "edge")
	publishRelease(t, h, releaseFolder, harness.SkerryBinary())
	h.Run(t, "busybox", "httpd", "-p", "127.0.0.1:8000", "-h", "/var/www")
	edge.Run(t, "sh", "-c", "ip link add theirs type bridge && nft add table ip theirs && nft 'add chain ip theirs in; add rule ip theirs in tcp dport 7 drop' && echo theirs >/usr/local/bin/ctr")
	edgeBefore := footprint(t, edge)
	h.AddWorkloadImages(t)
	edge.AddWorkloadImages(t)
	install := func(t *testing.T, env []string, args ...string) string {
		t.Helper()
		out, err := pipeInstaller(h, env, args...)
		harness.Must(t, err)
		return out
	}

	step(t, "a wrong setting changes nothing", func(t *testing.T) {
		before := footprint(t, h)
		_, err := pipeInstaller(h, nil, "--cluster-cidr", "nonsense")
		expectError(t, err, "--cluster-cidr")
		expectFootprint(t, h, before)
	})

	step(t, "install", func(t *testing.T) {
		out := install(t, []string{"INSTALL_K3S_EXEC=server --node-label 'site=north'", "CONTAINERD_ODD=" + awkwardValue},
			"--token", awkwardValue, "--default-local-storage-path", "/var/volumes", "--etcd-snapshot-dir", "/var/snap $HOME %n 'x'")
		expectText(t, out, "signature is good", "skerry doctor", "is ready on server", "--print-join")
		expectText(t, h.Run(t, "skerry", "kubectl", "get", "nodes", "--selector=site=north"), " Ready ")
		expectText(t, h.ReadFile(t, harness.TokenFile), ":"+awkwardValue+"\n")
		_, args, env := serviceProcess(t, h)
		if !slices.Contains(env, "CONTAINERD_ODD="+awkwardValue) || !slices.Contains(args, "--etcd-snapshot-dir=/var/snap $HOME %n 'x'") {
			t.Errorf("the service has the arguments %q and the variables %q", args, env)
		}
		if strings.Contains(h.ReadFile(t, "/etc/systemd/system/skerry.service")+strings.Join(args, " "), "token") {
			t.Error("the token is in the unit or the arguments")
		}
		expectText(t, h.Run(t, "stat", "-c", "%a", "/etc/systemd/system/skerry.service.env"), "600")
		expectText(t, h.Run(t, "/usr/local/bin/crictl", "version"), "containerd")
	})
	c := harness.Connect(t, h, h.Start(t, "tail", "-n", "+1", "-f", "/var/log/stand-in.log"))
	c.Apply(t, fmt.Sprintf(volumePod, "server", harness.Image))
	pid, _, _ := serviceProcess(t, h)
	expectUndisturbed := func(t *testing.T) {
		t.Helper()
		if now, _, _ := serviceProcess(t, h); now != pid || h.ReadFile(t, "/run/stand-in/starts") != "skerry.service\n" {
			t.Error("the service was restarted")
		}
	}

	step(t, "a failed download leaves the old install running", func(t *testing.T) {
		h.WriteFile(t, "/var/www/other", "not Skerry", 0o755)
		publishRelease(t, h, "/var/www/damaged", "/var/www/other")
		try := func(parts ...string) {
			t.Helper()
			_, err := h.Try("env", "INSTALL_SKERRY_URL=http://127.0.0.1:8000/damaged", "sh", "/var/www/damaged/install.sh", "--debug")
			expectError(t, err, append(parts, "nothing was changed")...)
		}
		before := h.Run(t, "ls", "-Ai", "/usr/local/bin")
		h.WriteFile(t, "/var/www/other", "not Sker", 0o755)
		try("does not match its checksum")
		h.Run(t, "rm", "/var/www/other")
		try("cannot fetch")
		h.WriteFile(t, "/var/www/damaged/"+release.SumsFile, fmt.Sprintf("%x  %s\n", sha256.Sum256(nil), release.FileName(release.Here())), 0o644)
		try("is not signed")
		if after := h.Run(t, "ls", "-Ai", "/usr/local/bin"); after != before {
			t.Errorf("/usr/local/bin was\n%s\nand is\n%s", before, after)
		}
		expectUndisturbed(t)
	})

	step(t, "a rerun, here from a folder, changes nothing", func(t *testing.T) {
		expectText(t, h.Run(t, "sh", releaseFolder+"/install.sh"), "not restarted", "is ready")
		expectUndisturbed(t)
	})

	step(t, "the printed line joins a machine", func(t *testing.T) {
		line := h.Run(t, "skerry", "token", "create", "--print-join")
		_, err := edge.Try("curl", "-fsSk", "-o", "/dev/null", c.URL()+"/skerry/release/"+release.FileName(release.Here()))
		expectError(t, err, "401")
		pin := strings.Split(line, "'")[1]
		wrong := "sha256//" + base64.StdEncoding.EncodeToString(make([]byte, sha256.Size))
		_, err = edge.TryWithInput(strings.Replace(line, "PIN='"+pin, "PIN='"+wrong, 1), "sh")
		expectError(t, err, "does not match pinned")

		out, err := edge.TryWithInput(line, "sh")
		harness.Must(t, err)
		expectText(t, out, "is ready on edge")
		c.WaitForNode(t, "edge", "to be ready", harness.IsNodeReady)
		c.Apply(t, fmt.Sprintf(volumePod, "edge", harness.Image))
	})

	step(t, "a rerun with a new setting keeps the others, and the pods", func(t *testing.T) {
		pod := c.WaitForPod(t, "server", "to be ready", harness.IsReady)
		c.WaitForPod(t, "edge", "to be ready", harness.IsReady)
		install(t, []string{"INSTALL_K3S_SKIP_DOWNLOAD=true", "INSTALL_K3S_SKIP_START=true"}, "--tls-san=added.example")
		expectUndisturbed(t)
		install(t, []string{"INSTALL_SKERRY_SKIP_DOWNLOAD=true"})
		now, args, env := serviceProcess(t, h)
		if now == pid || !slices.Contains(args, "--tls-san=added.example") || !slices.Contains(args, "--node-label=site=north") || !slices.Contains(env, "CONTAINERD_ODD="+awkwardValue) {
			t.Errorf("process %s, once %s, has the arguments %q and the variables %q", now, pid, args, env)
		}
		c.WaitForPod(t, "server", "to run on", func(p *corev1.Pod) bool {
			return harness.IsReady(p) && p.Status.ContainerStatuses[0].ContainerID == pod.Status.ContainerStatuses[0].ContainerID
		})
	})

	step(t, "purge leaves the machine as it was", func(t *testing.T) {
		edge.WriteFile(t, "/var/volumes/pvc-of-another-node_default_x/file", "theirs", 0o644)
		edge.WriteFile(t, "/usr/local/bin/.skerry-upgrade/previous", "", 0o644)
		edge.Run(t, "skerry", "uninstall", "--purge")
		expectFootprint(t, edge, edgeBefore)
		if left := edge.Run(t, "ls", "/var/volumes"); left != "pvc-of-another-node_default_x\n" || edge.Exists(dataDir) || edge.Exists("/etc/skerry") {
			t.Errorf("of the volumes, %q are left, and the data directory: %t", left, edge.Exists(dataDir))
		}
	})

	step(t, "uninstall keeps what is precious, and all behind a mount", func(t *testing.T) {
		h.Run(t, "skerry", "snapshot", "save")
		h.WriteFile(t, "/etc/skerry/registries.yaml", "mirrors: {}\n", 0o600)
		h.WriteFile(t, dataDir+"/server/manifests/mine.yaml", "", 0o600)
		h.WriteFile(t, "/var/precious/file", "precious", 0o644)
		mounts := []string{"/var/lib/kubelet/pods/gone/volumes/nfs", "/var/lib/kubelet/device-plugins/bound", dataDir + "/agent/containerd/bound"}
		for _, mount := range mounts {
			h.Run(t, "sh", "-c", `mkdir -p "$0" && mount --bind /var/precious "$0"`, mount)
			h.Start(t, "sh", "-c", `cd "$0" && echo busy && exec sleep 1000`, mount).WaitForLog(t, "busy")
		}
		h.Run(t, "sh", "-c", "ln -s /var/precious "+dataDir+"/agent/cache/link && cd /var/volumes/pvc-* && echo written >file")

		out := h.Run(t, "skerry", "uninstall")
		t.Log(out)
		expectText(t, out, "/var/volumes ", "/var/snap $HOME", "snapshot-token-", "registries.yaml", "server/manifests", mounts[1], mounts[2])
		expectText(t, h.Run(t, "sh", "-c", "cat /var/precious/file /var/volumes/pvc-*/file"), "preciouswritten")
		h.Run(t, "sh", "-c", `"$0" snapshot verify /var/snap*/on-demand-* --token "$(cat `+dataDir+`/snapshot-token-*)"`, harness.SkerryBinary())
		for _, gone := range []string{harness.Installed, "/usr/local/bin/crictl", "/etc/systemd/system/skerry.service.env", harness.Kubeconfig, dataDir + "/server/db", dataDir + "/server/tls", "/var/lib/kubelet/pods"} {
			if h.Exists(gone) {
				t.Errorf("%s is left", gone)
			}
		}
	})
}
