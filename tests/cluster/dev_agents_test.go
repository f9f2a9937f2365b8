package cluster

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"skerry/tests/harness"
)

const devPortsService = `{"apiVersion":"v1","kind":"Service","metadata":{"name":"%[1]s"},"spec":{"type":"NodePort",
	"selector":{"run":"%[1]s"},"ports":[{"protocol":"%s","port":%d,"nodePort":%d}]}}`

// The steps share one cluster, and each builds on the last.
func TestDevAgents(t *testing.T) {
	t.Parallel()
	machine := devMachine(t, harness.NewHost(t))
	devAddArchive(t, machine)
	devShareWorkload(t, machine)
	kubectl := func(t *testing.T, args ...string) string {
		t.Helper()
		out, err := devKubectl(machine, args...)
		harness.Must(t, err)
		return out
	}
	expectAgents := func(t *testing.T, want string) {
		t.Helper()
		if got := kubectl(t, "get", "nodes", "-l", "site=shop", "-o", "jsonpath={.items[*].metadata.name}"); got != want {
			t.Fatalf("the labelled nodes are %q, want %q", got, want)
		}
	}
	const direct, throughServer = "http://127.0.0.1:8080/", "http://127.0.0.1:8081/"

	step(t, "agents added later get the images", func(t *testing.T) {
		devRun(t, machine, "up", "--offline")
		devRun(t, machine, "load", "/var/tmp/workload.tar")
		server := devProcesses(t, machine, "server")
		devRun(t, machine, "up", "--agents=2", "--agent-arg=--node-label=site=shop",
			"-p", "8080:agent-1:30080", "-p", "8081:30080", "-p", "5353:agent-1:30053/udp")
		if now := devProcesses(t, machine, "server"); len(now) != 1 || now[0].PID != server[0].PID {
			t.Errorf("the server changed from %v to %v", server, now)
		}
		expectAgents(t, "agent-1 agent-2")
		devRunPod(t, machine, "agent-1", "web", "serve")
		devRunPod(t, machine, "agent-1", "dns", "resolver", ":5353", "www.example.test", "192.0.2.77")
	})

	step(t, "exec", func(t *testing.T) {
		out, err := machine.TryWithInput("cat /etc/hostname", "skerry", "dev", "exec", "agent-2")
		harness.Must(t, err)
		harness.Must(t, harness.Contains(out, "agent-2"))
		harness.Must(t, harness.Contains(machine.Run(t, "sh", "-c", "skerry dev exec server -- workload exit 7; echo code $?"), "code 7"))
		devExpectRefusal(t, machine, "one of server, agent-1, agent-2", "skerry", "dev", "exec", "agent-3")
	})

	step(t, "published ports", func(t *testing.T) {
		machine.WriteFile(t, "/var/tmp/services.json",
			fmt.Sprintf(devPortsService, "web", "TCP", 8080, 30080)+fmt.Sprintf(devPortsService, "dns", "UDP", 5353, 30053), 0o644)
		kubectl(t, "create", "-f", "/var/tmp/services.json")
		machine.Call(t, direct)
		machine.Call(t, throughServer)
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return machine.DialContext(ctx, "udp", "127.0.0.1:5353")
		}}
		harness.Eventually(t, "an answer over UDP", func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			addresses, err := resolver.LookupIP(ctx, "ip4", "www.example.test.")
			return harness.Contains(fmt.Sprint(addresses, err), "192.0.2.77")
		})
		if _, err := machine.Get("http://" + machine.IP + ":8080/"); err == nil {
			t.Error("the port is open beyond loopback")
		}
	})

	step(t, "a cut lasts through a reboot, until it is healed", func(t *testing.T) {
		started := machine.Call(t, direct).Started
		// The API refuses plain HTTP with a 400, which shows that it was reached.
		api := "http://" + devStatus(t, machine).Nodes[0].Address + ":6443/"
		expectCut := func(want bool) {
			t.Helper()
			call := func() error {
				_, err := machine.Try("skerry", "dev", "exec", "agent-1", "--", "timeout", "2", "workload", "get", api)
				return harness.Contains(fmt.Sprint(err), "400 Bad")
			}
			if !want {
				// A call fails with an ARP lookup that began during the cut.
				harness.Eventually(t, "the server to be in reach", call)
			} else if call() == nil {
				t.Error("the server is in reach through the cut")
			}
			if nodes := devStatus(t, machine).Nodes; nodes[1].Cut != want || nodes[2].Cut {
				t.Errorf("with cut=%v, the status shows %v", want, nodes)
			}
		}
		devRun(t, machine, "cut", "agent-1")
		expectCut(true)
		devRun(t, machine, "reboot", "agent-1")
		expectCut(true)
		devRun(t, machine, "heal", "agent-1")
		if machine.Call(t, direct).Started.Equal(started) {
			t.Error("the pod outlived the reboot")
		}
		expectCut(false)
	})

	step(t, "shrinking deletes the Node", func(t *testing.T) {
		devExpectRefusal(t, machine, "no node agent-1", "skerry", "dev", "up", "--agents=0")
		devRun(t, machine, "up", "--agents=1")
		expectAgents(t, "agent-1")
		if machine.Exists("/var/lib/skerry-dev/skerry/hosts/agent-2") {
			t.Error("the agent's files are left")
		}
	})

	step(t, "up brings it all back after the machine rebooted", func(t *testing.T) {
		before := devStatus(t, machine)
		harness.Must(t, machine.Stop())
		harness.Must(t, machine.Boot())
		harness.Must(t, harness.Contains(devRun(t, machine, "up"), "(ready, offline)"))
		if after := devStatus(t, machine); fmt.Sprint(after) != fmt.Sprint(before) {
			t.Errorf("the cluster changed from %v to %v", before, after)
		}
		machine.Call(t, throughServer)
		agents := fmt.Sprint(devProcesses(t, machine, "agent"))
		harness.Must(t, harness.Contains(agents, "--node-label=site=shop"))
		token := strings.TrimSpace(devRun(t, machine, "exec", "server", "--", "cat", "/var/lib/skerry/server/agent-token"))
		if state := machine.ReadFile(t, "/var/lib/skerry-dev/skerry/cluster.json"); strings.Contains(state+agents, token) {
			t.Error("the token is among the agents' arguments")
		}
	})

	step(t, "stop leaves nothing running", func(t *testing.T) {
		devRun(t, machine, "stop")
		if left, err := machine.Processes(); err != nil || len(left) > 0 {
			t.Errorf("still running: %v, %v", left, err)
		}
		devExpectRefusal(t, machine, "stopped", "skerry", "dev", "reboot", "server")
	})
}
