package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"skerry/internal/nshost"
	"skerry/tests/harness"
)

// In these tests a test host stands for the developer's machine. Nothing else
// changes it, so it can be compared before and after.

const devKubeconfig = "/var/lib/skerry-dev/skerry/kubeconfig"

// devMachine makes a failing test show the dev cluster's log.
func devMachine(t *testing.T, machine *harness.Host) *harness.Host {
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := machine.Try("tail", "-n", "60", "/var/lib/skerry-dev/skerry/server.log") // there may be none
			t.Logf("--- the dev cluster's log\n%s", log)
		}
	})
	return machine
}

func devNetwork(t *testing.T, machine *harness.Host) string {
	t.Helper()
	return machine.Run(t, "sh", "-ec", `ip -brief address; ip -4 route show table all; nft --stateless list ruleset
		grep . /proc/sys/net/ipv4/conf/*/forwarding`)
}

func devFootprint(t *testing.T, machine *harness.Host) string {
	t.Helper()
	processes, err := machine.Processes()
	harness.Must(t, err)
	return fmt.Sprintln(processes) + devNetwork(t, machine) + machine.Run(t, "sh", "-ec",
		`cat /proc/self/mountinfo; find /sys/fs/cgroup -type d | sort; find /var /tmp /run -xdev ! -name xtables.lock | sort; ls -A /etc /opt /usr/local/bin`)
}

func devExpectSame(t *testing.T, what, before, after string) {
	t.Helper()
	only := func(in, notIn string) string {
		others := slices.Collect(strings.Lines(notIn))
		return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(in)),
			func(line string) bool { return slices.Contains(others, line) }), "")
	}
	if before != after {
		t.Errorf("%s changed.\n--- only before\n%s--- only after\n%s", what, only(before, after), only(after, before))
	}
}

func devKubectl(machine *harness.Host, args ...string) (string, error) {
	return machine.Try("skerry", append([]string{"kubectl", "--kubeconfig=" + devKubeconfig, "--cache-dir="}, args...)...)
}

// devRunPod loads the workload's image and runs a pod named web.
func devRunPod(t *testing.T, machine *harness.Host) {
	t.Helper()
	harness.Must(t, harness.Contains(machine.Run(t, "skerry", "dev", "load", "/var/tmp/workload.tar"), harness.Image))
	for _, args := range [][]string{
		{"run", "web", "--image=" + harness.Image, "--", "serve"},
		{"wait", "pod/web", "--for=condition=Ready", "--timeout=100s"},
	} {
		_, err := devKubectl(machine, args...)
		harness.Must(t, err)
	}
}

func devAddArchive(t *testing.T, machine *harness.Host) {
	t.Helper()
	spec, err := harness.WorkloadSpec("v1")
	harness.Must(t, err)
	harness.Must(t, spec.WriteArchive(machine.Path("/var/tmp/workload.tar"), harness.Image))
}

func devExpectRefusal(t *testing.T, machine *harness.Host, complaint string, command ...string) {
	t.Helper()
	_, err := machine.Try(command[0], command[1:]...)
	if err == nil {
		t.Fatalf("%v succeeded", command)
	}
	_, printed, _ := strings.Cut(err.Error(), "\n") // after the command itself
	harness.Must(t, harness.Contains(printed, complaint))
}

// devProcesses returns the processes whose first argument is the given one.
func devProcesses(t *testing.T, machine *harness.Host, subcommand string) []nshost.Process {
	t.Helper()
	processes, err := machine.Processes()
	harness.Must(t, err)
	return slices.DeleteFunc(processes, func(p nshost.Process) bool { return len(p.Args) < 2 || p.Args[1] != subcommand })
}

func TestDevOffline(t *testing.T) {
	t.Parallel()
	machine := devMachine(t, harness.NewHost(t))
	devAddArchive(t, machine)
	machine.WriteFile(t, "/var/tmp/broken.tar", "not an archive", 0o644)
	network, footprint := devNetwork(t, machine), devFootprint(t, machine)

	machine.Env = []string{"SUDO_UID=1234"}
	harness.Must(t, harness.Contains(machine.Run(t, "skerry", "dev", "up", "--offline"), devKubeconfig))
	devExpectRefusal(t, machine, "/var/tmp/broken.tar", "skerry", "dev", "load", "/var/tmp/broken.tar")
	devRunPod(t, machine)
	devExpectSame(t, "the network", network, devNetwork(t, machine))

	machine.Run(t, "setpriv", "--reuid=1234", "--clear-groups", "--regid=1234", "cat", devKubeconfig)
	devExpectRefusal(t, machine, "Permission denied", "setpriv", "--reuid=1235", "--clear-groups", "--regid=1234", "cat", devKubeconfig)

	var status struct{ State, API string }
	harness.Must(t, json.Unmarshal([]byte(machine.Run(t, "skerry", "dev", "status", "-o", "json")), &status))
	if status.State != "ready" || !strings.HasPrefix(status.API, "https://127.0.0.1:") {
		t.Errorf("got status %+v", status)
	}

	servers := devProcesses(t, machine, "server")
	machine.Run(t, "skerry", "dev", "up", "--offline")
	if again := devProcesses(t, machine, "server"); len(servers) != 1 || len(again) != 1 || again[0].PID != servers[0].PID {
		t.Fatalf("a second up changed the servers from %v to %v", servers, again)
	}

	harness.Must(t, syscall.Kill(servers[0].PID, syscall.SIGKILL))
	harness.Eventually(t, "a new server", func() error {
		if now := devProcesses(t, machine, "server"); len(now) != 1 || now[0].PID == servers[0].PID {
			return fmt.Errorf("the servers are %v", now)
		}
		_, err := devKubectl(machine, "exec", "web", "--", "/workload", "exit", "0")
		return err
	})

	machine.Run(t, "skerry", "dev", "down")
	devExpectSame(t, "the machine", footprint, devFootprint(t, machine))
	devExpectRefusal(t, machine, "absent", "skerry", "dev", "status")
	machine.Run(t, "skerry", "dev", "down")
}

func TestDevReachesOutside(t *testing.T) {
	t.Parallel()
	lan := harness.NewNetwork(t)
	machine, site := devMachine(t, lan.NewHost(t, "laptop")), lan.NewHost(t, "site")
	site.Start(t, "workload", "serve").WaitForLog(t, "listening")
	site.Start(t, "workload", "resolver", site.IP+":53", "www.example.test", site.IP).WaitForLog(t, "listening")

	// As with systemd-resolved and Docker.
	machine.WriteFile(t, "/etc/resolv.conf", "nameserver 127.0.0.53\n", 0o644)
	machine.WriteFile(t, "/run/systemd/resolve/resolv.conf", "nameserver "+site.IP+"\n", 0o644)
	machine.Run(t, "iptables", "--policy", "FORWARD", "DROP")
	machine.WriteFile(t, "/proc/sys/net/ipv4/ip_forward", "0", 0o644)
	devAddArchive(t, machine)
	network, footprint := devNetwork(t, machine), devFootprint(t, machine)

	machine.Run(t, "skerry", "dev", "up")
	devRunPod(t, machine)
	call := func() error {
		_, err := devKubectl(machine, "exec", "web", "--", "/workload", "get", "http://www.example.test:8080/")
		return err
	}
	harness.Eventually(t, "a pod to call the site by name", call)

	// The cluster is open to the machine, but not to its neighbours.
	var status struct{ Hosts []struct{ Address string } }
	harness.Must(t, json.Unmarshal([]byte(machine.Run(t, "skerry", "dev", "status", "-o", "json")), &status))
	site.Run(t, "ip", "route", "add", status.Hosts[0].Address, "via", machine.IP)
	api := "http://" + status.Hosts[0].Address + ":6443/"
	if _, err := machine.Get(api); err == nil || !strings.Contains(err.Error(), "400") {
		t.Errorf("the machine got %v, not the API's refusal of plain HTTP", err)
	}
	if _, err := site.Get(api); !os.IsTimeout(err) {
		t.Errorf("a neighbour got %v, not silence", err)
	}

	// Going offline keeps the data, and closes the way out.
	machine.Run(t, "skerry", "dev", "up", "--offline")
	devExpectSame(t, "the network", network, devNetwork(t, machine))
	_, err := devKubectl(machine, "get", "pod/web")
	harness.Must(t, err)

	machine.Run(t, "skerry", "dev", "up")
	harness.Eventually(t, "the way out to return", call)
	machine.Run(t, "skerry", "dev", "down")
	devExpectSame(t, "the machine", footprint, devFootprint(t, machine))
}

func TestDevExplainsAFailedStart(t *testing.T) {
	t.Parallel()
	machine := devMachine(t, harness.NewHost(t))
	network, footprint := devNetwork(t, machine), devFootprint(t, machine)

	devExpectRefusal(t, machine, "sudo", "setpriv", "--reuid=1234", "skerry", "dev", "up")
	devExpectRefusal(t, machine, "--data-dir cannot be set", "skerry", "dev", "up", "--", "--data-dir=/data")
	devExpectSame(t, "the machine", footprint, devFootprint(t, machine))

	devExpectRefusal(t, machine, "cluster-cidr", "skerry", "dev", "up", "--", "--cluster-cidr=nonsense")
	devExpectSame(t, "the network", network, devNetwork(t, machine))
	devExpectRefusal(t, machine, "stopped", "skerry", "dev", "status")
	machine.Run(t, "skerry", "dev", "down")
	devExpectSame(t, "the machine", footprint, devFootprint(t, machine))
}
