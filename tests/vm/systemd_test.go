package vm

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"skerry/internal/release"
	"skerry/tests/harness"
	"skerry/tests/vm/guest"
)

const (
	farAddress  = "10.43.0.81"
	mainProcess = "systemctl show --value -p MainPID skerry"
)

// TestDebian follows one server from its install to its removal, because a start
// takes minutes under emulation.
func TestDebian(t *testing.T) {
	requireSuite(t, "amd64")
	network := guest.NewNetwork(t)
	next, nextSum := nextBuild(t)
	media := append(releaseFiles(release.FileName("amd64")), next)
	server := bootNode(t, guest.Options{Name: "server", Arch: "amd64", Network: network, Media: media})
	const installer = "cat /media/install.sh | INSTALL_SKERRY_URL=/media "
	var web harness.Reply
	stillRuns := func(t *testing.T) {
		t.Helper()
		if now := server.call(t, webAddress); !now.Started.Equal(web.Started) {
			t.Errorf("the pod started again at %s", now.Started)
		}
	}

	step(t, "install", func(t *testing.T) {
		server.expect(t, "stat -f -c %T /sys/fs/cgroup", "cgroup2fs")
		out := server.Run(t, installer+"SKERRY_TOKEN="+guest.Quote(awkwardToken)+" sh -s - --flannel-backend wireguard-native 2>&1")
		t.Log(out)
		harness.Must(t, harness.Contains(out, "signature is good", "is ready on server"))
		server.Await(t, "systemd to hear that Skerry is ready", "systemctl is-active skerry")
		server.expect(t, "systemd-analyze verify skerry.service 2>&1", "")
		server.checkToken(t)
	})

	step(t, "a pod behind a Service", func(t *testing.T) {
		web = server.serve(t, "web", server, webAddress)
		// Slices and scopes are what the systemd driver makes.
		server.expect(t, "cat /sys/fs/cgroup/kubepods.slice/*/*/cri-containerd-*.scope/memory.max | grep -v max", fmt.Sprint(64<<20))
	})

	t.Run("a second run of the installer restarts nothing", func(t *testing.T) {
		before := server.Run(t, mainProcess)
		server.Run(t, installer+"sh")
		server.expect(t, mainProcess, before)
	})

	t.Run("WireGuard to an agent from the printed line", func(t *testing.T) {
		agent := bootNode(t, guest.Options{Name: "agent", Arch: "amd64", Network: network})
		t.Log(agent.Run(t, "exec 2>&1; "+server.Run(t, "skerry token create --print-join")))
		server.serve(t, "far", agent, farAddress)
		checkWireGuard(t, server, agent)
		agent.Run(t, "skerry uninstall --purge")
		agent.checkUninstalled(t)
		server.Run(t, "skerry kubectl delete node agent")
	})

	step(t, "the pod outlives a restart", func(t *testing.T) {
		before := server.Run(t, mainProcess)
		server.Run(t, "systemctl stop skerry")
		server.expect(t, "systemctl show --value -p Result skerry", "success")
		stillRuns(t)
		server.Run(t, "systemctl start skerry")
		if server.Run(t, mainProcess) == before {
			t.Error("Skerry did not restart")
		}
		server.awaitHealth(t)
		stillRuns(t)
	})

	step(t, "the pod stops gracefully for a reboot, and returns", func(t *testing.T) {
		server.Run(t, "test ! -e /var/lib/web/stopped")
		server.Reboot(t)
		server.expect(t, "cat /var/lib/web/stopped", "stopped gracefully")
		before := web
		if web = server.call(t, webAddress); !web.Started.After(before.Started) {
			t.Errorf("the pod claims to have run since %s", web.Started)
		}
		server.Await(t, "systemd to hear that Skerry is ready", "systemctl is-active skerry")
		server.awaitHealth(t)
		server.expect(t, "systemctl show --value -p NRestarts skerry", "0")
	})

	t.Run("the pod outlives an upgrade", func(t *testing.T) {
		t.Log(server.Run(t, "skerry upgrade /media/skerry-next --sha256 "+nextSum))
		server.Await(t, "systemd to hear that Skerry is ready", "systemctl is-active skerry")
		server.Run(t, "cmp /media/skerry-next /usr/local/bin/skerry; test /usr/local/bin/skerry -ef /proc/$("+mainProcess+")/exe")
		server.awaitHealth(t)
		stillRuns(t)
	})

	t.Run("uninstall", func(t *testing.T) {
		t.Log(server.Run(t, "skerry uninstall --purge 2>&1"))
		server.checkUninstalled(t)
	})
}

func nextBuild(t *testing.T) (file, sum string) {
	t.Helper()
	t.Setenv("SKERRY_BIN", built("release", release.FileName("amd64")))
	program := harness.NextBuild(t, 1).Data
	file = filepath.Join(t.TempDir(), "skerry-next")
	harness.Must(t, os.WriteFile(file, program, 0o755))
	return file, fmt.Sprintf("%x", sha256.Sum256(program))
}

// checkWireGuard has the server's pod fetch a stream from the agent's, by name,
// while it listens on the wire.
func checkWireGuard(t *testing.T, server, agent node) {
	t.Helper()
	const size = 1 << 20
	stream, err := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), size))
	harness.Must(t, err)

	var wire []byte
	var tunnelled int
	server.Network.Tap(func(frame []byte) {
		if wire = append(wire, frame...); isWireGuard(frame) {
			tunnelled += len(frame)
		}
	})
	got := server.exec(t, "web", fmt.Sprintf("download http://far/bytes/%d", size))
	server.Network.Tap(nil)

	if want := fmt.Sprintf("%d %x", size, sha256.Sum256(stream)); got != want {
		t.Errorf("the pod received %s, not %s", got, want)
	}
	if tunnelled < size {
		t.Errorf("WireGuard carried only %d bytes", tunnelled)
	}
	if bytes.Contains(wire, stream[:32]) || bytes.Contains(wire, []byte("GET /bytes")) {
		t.Error("the pods' traffic was on the wire in the clear")
	}
	harness.Must(t, harness.Contains(server.exec(t, "far", "get http://web"), `"hostname":"web"`))
	if reply := agent.call(t, webAddress); reply.Hostname != "web" {
		t.Errorf("%s answered the agent", reply.Hostname)
	}
}

// isWireGuard reports whether an Ethernet frame holds IPv4 UDP to port 51820.
func isWireGuard(frame []byte) bool {
	return len(frame) > 42 && string(frame[12:14]) == "\x08\x00" && frame[23] == 17 && int(frame[36])<<8|int(frame[37]) == 51820
}

func (n node) checkUninstalled(t *testing.T) {
	t.Helper()
	n.expect(t, "ls /sys/class/net", "eth0\nlo")
	n.expect(t, "nft list tables", "")
	for _, list := range []string{
		"ps -e -o comm", "cat /proc/mounts", "ls /sys/fs/cgroup", "ip netns",
		"systemctl list-units --all --plain", "systemctl list-unit-files",
		"find /etc /usr/local /var /run /opt -maxdepth 4",
	} {
		n.expect(t, list+" >/tmp/list; grep -E 'skerry|kube|containerd|workload|pause|flannel|cni' /tmp/list || true", "")
	}
}
