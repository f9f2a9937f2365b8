package vm

import (
	"strings"
	"testing"

	"skerry/tests/harness"
	"skerry/tests/vm/guest"
)

// processes prints the ID of the node process, the control process and the shim.
const processes = `pgrep -f '^/media/skerry (server|agent|control)'; pgrep -o containerd-shim`

// hostHog takes all memory outside any pod. It prints how it ended, and
// whether Skerry lost pages that its unit protects.
const hostHog = `
cd /sys/fs/cgroup/skerry*
floor=$(($(sort -n memory.current memory.min | head -1) * 9 / 10))
systemd-run --wait /media/workload leak 8 2>&1 | grep -o oom-kill &
while kill -0 $! 2>/dev/null; do
	read -r held <memory.current
	[ "$held" -gt "$floor" ] || echo "Skerry was left with $held bytes"
	sleep 1
done`

const hogPod = `
---
apiVersion: v1
kind: Pod
metadata: {name: KIND-NODE, labels: {hog: KIND}}
spec:
  nodeSelector: {kubernetes.io/hostname: NODE}
  tolerations: [{key: node.kubernetes.io/memory-pressure}]
  restartPolicy: Never
  containers: [{name: main, image: ` + harness.Image + `, args: [KIND, "MIB"]}]
`

// TestSmallMachines runs out of memory, in several ways, on the smallest server and agent.
func TestSmallMachines(t *testing.T) {
	requireSuite(t, "amd64")
	network := guest.NewNetwork(t)
	start := func(name string, mib int, args string) node {
		n := bootNode(t, guest.Options{Name: name, Arch: "amd64", MemoryMiB: mib, Network: network, Media: []string{harness.SkerryBinary(), built("amd64", "workload")}})
		t.Log(n.Run(t, "exec 2>&1; ln -s /media/skerry /usr/local/bin; skerry service install "+args))
		return n
	}
	server := start("server", 512, "server")
	agent := start("agent", 256, "agent --server https://"+server.Address+":6443 --token "+guest.Quote(server.Run(t, "cat /var/lib/skerry/server/token")))
	nodes := []node{server, agent}
	addresses := map[node]string{server: webAddress, agent: farAddress}
	apps, ids := map[node]harness.Reply{}, map[node]string{}

	step(t, "each runs an app behind a Service", func(t *testing.T) {
		for _, n := range nodes {
			apps[n] = server.serve(t, "on-"+n.Name, n, addresses[n])
			ids[n] = n.Run(t, processes)
			n.expect(t, "dmesg | grep 'Killed process' || true", "")
			t.Log(n.Run(t, `head -3 /proc/meminfo; cd /sys/fs/cgroup; grep . kubepods.slice/memory.max skerry*/memory.min; grep -E '^(anon|file) ' skerry*/memory.stat`))
		}
		t.Log(server.Run(t, "skerry kubectl get nodes -o custom-columns=:metadata.name,:status.allocatable.memory"))
	})
	expectSkerry := func(t *testing.T) {
		t.Helper()
		for _, n := range nodes {
			n.expect(t, processes, ids[n])
			n.expect(t, "journalctl -u 'skerry*' -o cat | grep Restarting || true", "")
			t.Log(n.Run(t, "dmesg | grep 'Killed process' || true; cat /proc/uptime /proc/pressure/memory"))
		}
	}

	t.Run("OOM scores", func(t *testing.T) {
		server.expect(t, "for id in $("+processes+"); do cat /proc/$id/oom_score_adj; done | sort", "-998\n-999\n-999")
		agent.expect(t, "for id in $("+processes+"); do cat /proc/$id/oom_score_adj; done | sort", "-998\n-999")
		score := agent.Run(t, "cat /proc/$(pgrep -x workload)/oom_score_adj")
		if inExec := server.exec(t, "on-agent", "cat /proc/self/oom_score_adj"); strings.HasPrefix(score, "-") || inExec != score {
			t.Errorf("a container has the score %s, and a command in it %s", score, inExec)
		}
	})

	for _, hog := range []struct{ name, kind, mib string }{{"at once", "alloc", "1024"}, {"little by little", "leak", "4"}} {
		t.Run("a pod takes all memory "+hog.name, func(t *testing.T) {
			var manifest string
			for _, n := range nodes {
				manifest += strings.NewReplacer("KIND", hog.kind, "NODE", n.Name, "MIB", hog.mib).Replace(hogPod)
			}
			server.Run(t, "echo "+guest.Quote(manifest)+" | skerry kubectl create --validate=false -f -")
			ends := server.Run(t, "skerry kubectl wait pods -l hog="+hog.kind+" --for=jsonpath={.status.phase}=Failed --timeout=5m "+
				`-o jsonpath='{.status.reason} {.status.containerStatuses[0].state.terminated.reason}{"\n"}'`)
			t.Log(ends)
			for end := range strings.Lines(ends) {
				if !strings.Contains(end, "OOMKilled") && !strings.Contains(end, "Evicted") {
					t.Errorf("a pod ended as %q", end)
				}
			}
			for _, n := range nodes {
				n.expect(t, "dmesg | grep 'Killed process' | grep -v oom_score_adj:1000 || true", "")
				if now := n.call(t, addresses[n]); !now.Started.Equal(apps[n].Started) {
					t.Errorf("the app on %s started again", n.Name)
				}
			}
			expectSkerry(t)
		})
	}

	t.Run("a program of the host takes all memory", func(t *testing.T) {
		for _, n := range nodes {
			n.expect(t, hostHog, "oom-kill")
			n.call(t, addresses[n]) // the kernel may have killed it first
		}
		expectSkerry(t)
	})

	t.Run("the ingress still fits", func(t *testing.T) {
		server.Run(t, "skerry kubectl create ingress app --default-backend=on-agent:80")
		if reply := server.call(t, server.Address); reply.Hostname != "on-agent" {
			t.Errorf("%s answered", reply.Hostname)
		}
		server.expect(t, "cat /proc/$(pgrep -f '^/media/skerry ingress')/oom_score_adj", "-500")
		for _, n := range nodes {
			n.awaitHealth(t)
		}
		expectSkerry(t)
	})
}
