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
			log, _ := machine.Try("sh", "-c", "tail -n 30 /var/lib/skerry-dev/*/*.log") // there may be none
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

// devRunPod runs the workload on a node, and waits until it is ready.
func devRunPod(t *testing.T, machine *harness.Host, node, name string, args ...string) {
	t.Helper()
	placement := fmt.Sprintf(`--overrides={"spec":{"nodeName":%q}}`, node)
	for _, args := range [][]string{
		append([]string{"run", name, "--image=" + harness.Image, placement, "--"}, args...),
		{"wait", "pod/" + name, "--for=condition=Ready", "--timeout=100s"},
	} {
		_, err := devKubectl(machine, args...)
		harness.Must(t, err)
	}
}

func devRun(t *testing.T, machine *harness.Host, args ...string) string {
	t.Helper()
	return machine.Run(t, "skerry", append([]string{"dev"}, args...)...)
}

type devReport struct {
	State, API string
	Nodes      []struct {
		Name, Address string
		Cut           bool
	}
}

func devStatus(t *testing.T, machine *harness.Host) (status devReport) {
	t.Helper()
	harness.Must(t, json.Unmarshal([]byte(devRun(t, machine, "status", "-o", "json")), &status))
	return status
}

func devAddArchive(t *testing.T, machine *harness.Host) {
	t.Helper()
	spec, err := harness.WorkloadSpec("v1")
	harness.Must(t, err)
	harness.Must(t, spec.WriteArchive(machine.Path("/var/tmp/workload.tar"), harness.Image))
}

// devShareWorkload puts the workload where nodes see it, wherever the checkout is.
func devShareWorkload(t *testing.T, machine *harness.Host) {
	t.Helper()
	machine.Run(t, "cp", "--remove-destination", harness.WorkloadBinary(), "/usr/local/bin/workload")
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
	harness.Must(t, harness.Contains(devRun(t, machine, "load", "/var/tmp/workload.tar"), harness.Image))
	devRunPod(t, machine, "server", "web", "serve")
	devExpectSame(t, "the network", network, devNetwork(t, machine))

	machine.Run(t, "setpriv", "--reuid=1234", "--clear-groups", "--regid=1234", "cat", devKubeconfig)
	devExpectRefusal(t, machine, "Permission denied", "setpriv", "--reuid=1235", "--clear-groups", "--regid=1234", "cat", devKubeconfig)

	if status := devStatus(t, machine); status.State != "ready" || !strings.HasPrefix(status.API, "https://127.0.0.1:") {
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

	t.Run("a second cluster", func(t *testing.T) { devSecondCluster(t, machine) })

	machine.Run(t, "skerry", "dev", "down")
	devExpectSame(t, "the machine", footprint, devFootprint(t, machine))
	devExpectRefusal(t, machine, "absent", "skerry", "dev", "status")
	machine.Run(t, "skerry", "dev", "down")
}

// devSecondCluster runs beside the default one, and joins it in a user's kubeconfig.
func devSecondCluster(t *testing.T, machine *harness.Host) {
	const file = "/var/tmp/user/.kube/config"
	machine.Run(t, "sh", "-ec", `mkdir /var/tmp/user; echo user:x:1234:1234::/var/tmp/user:/bin/sh >>/etc/passwd`)
	defer machine.Run(t, "rm", "-r", "/var/tmp/user")
	kubectl := func(args ...string) string {
		return machine.Run(t, "setpriv", append([]string{"--reuid=1234", "skerry", "kubectl", "--kubeconfig=" + file, "--cache-dir="}, args...)...)
	}

	devRun(t, machine, "up", "--name=lab", "--offline")
	harness.Must(t, harness.Contains(devRun(t, machine, "list"), "\nlab ", "\nskerry "))
	harness.Must(t, harness.Contains(devRun(t, machine, "kubeconfig", "--name=lab"), "current-context: skerry-lab"))
	devExpectRefusal(t, machine, "one of lab, skerry", "skerry", "dev", "stop", "--name=lap")

	devRun(t, machine, "kubeconfig", "--merge")
	harness.Must(t, harness.Contains(kubectl("get", "pods"), "web"))
	harness.Must(t, os.Chmod(machine.Path(file), 0o640))
	before := machine.ReadFile(t, file)

	devRun(t, machine, "kubeconfig", "--merge", "--name=lab")
	if pods := kubectl("get", "pods", "-o", "name"); strings.Contains(pods, "web") {
		t.Errorf("the second cluster has the first one's pods: %s", pods)
	}
	devRun(t, machine, "down", "--name=lab")
	if machine.ReadFile(t, file) != before {
		t.Error("down did not leave the kubeconfig as it was before the merge")
	}
	harness.Must(t, harness.Contains(machine.Run(t, "stat", "-c", "%u %a", file), "1234 640"))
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
	devShareWorkload(t, machine)
	network, footprint := devNetwork(t, machine), devFootprint(t, machine)

	devRun(t, machine, "up", "--agents=1")
	for _, node := range []string{"server", "agent-1"} {
		devRun(t, machine, "exec", node, "--", "workload", "get", "http://www.example.test:8080/")
	}
	devRun(t, machine, "load", "/var/tmp/workload.tar")
	devRunPod(t, machine, "agent-1", "web", "serve")
	call := func() error {
		_, err := devKubectl(machine, "exec", "web", "--", "/workload", "get", "http://www.example.test:8080/")
		return err
	}
	harness.Eventually(t, "a pod to call the site by name", call)

	// The cluster is open to the machine, but not to its neighbours.
	status := devStatus(t, machine)
	site.Run(t, "ip", "route", "add", status.Nodes[0].Address, "via", machine.IP)
	api := "http://" + status.Nodes[0].Address + ":6443/"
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

	devRun(t, machine, "stop")
	devRun(t, machine, "up", "--offline=false")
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
	busy, err := machine.Listen("tcp", "127.0.0.1:8080")
	harness.Must(t, err)
	defer func() { _ = busy.Close() }()
	for command, complaint := range map[string]string{
		"up --name=../x":               "cannot name a dev cluster",
		"up --agents=-1":               "0 to 50 agents",
		"up --agent-arg=--token=x":     "--token cannot be set",
		"up -p 8080:30080":             "port 8080 of this machine is in use",
		"up -p 80":                     "HOSTPORT:[NODE:]NODEPORT",
		"up -p 81:agent-1:80":          "no node agent-1",
		"up -p 81:80 -p 0.0.0.0:81:90": "the same port",
		"up -p 192.0.2.99:81:80":       "an address of this machine",
		"cut server":                   "absent",
		"kubeconfig --merge":           "absent",
		"load /var/tmp/missing.tar":    "no such file",
		"reboot":                       "takes one node",
	} {
		devExpectRefusal(t, machine, complaint, append([]string{"skerry", "dev"}, strings.Fields(command)...)...)
	}
	devExpectSame(t, "the machine", footprint, devFootprint(t, machine))

	devExpectRefusal(t, machine, "cluster-cidr", "skerry", "dev", "up", "--", "--cluster-cidr=nonsense")
	devExpectSame(t, "the network", network, devNetwork(t, machine))
	devExpectRefusal(t, machine, "stopped", "skerry", "dev", "status")
	machine.Run(t, "skerry", "dev", "down")
	devExpectSame(t, "the machine", footprint, devFootprint(t, machine))
}
