package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/internal/nshost"
	"skerry/tests/harness"
)

func TestRestartAdoptsPods(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	c := harness.StartCluster(t, h)
	url := runBehindService(t, c, harness.Pod("web", "serve"))
	before := h.Call(t, url)

	expectRefusal(t, h, nil, "already running")
	expectRefusal(t, h, []string{"--https-listen-port=7443"}, "already running")
	waitUntilHealthy(t, h)

	c.Server.Stop(t)
	if left := hostProcesses(t, h, isControl); len(left) > 0 {
		t.Errorf("the control process outlived the server: %v", left)
	}
	expectSameRun(t, before, h.Call(t, url))

	stopWhileStarting(t, h)

	c = harness.StartCluster(t, h)
	// By the time a new pod runs, the kubelet has decided about the old one.
	c.RunPod(t, harness.Pod("client", "serve"))
	expectSameRun(t, before, c.CallFromPod(t, "client", "http://web"))
	expectInPod(t, c, "web", "v1", "env", "WORKLOAD_VERSION")
	expectText(t, c.Kubectl(t, "logs", "web"), "listening")
	c.Kubectl(t, "delete", "pod", "web")
	if left := hostProcesses(t, h, isWorkloadServer); len(left) != 1 {
		t.Errorf("after deleting the adopted pod, these run: %v", left)
	}
}

// stopWhileStarting stops a server at moments of its start, most of them while
// containerd adopts the running containers.
func stopWhileStarting(t *testing.T, h *harness.Host) {
	for delay := 10 * time.Millisecond; delay < 2*time.Second; delay += delay / 2 {
		server := h.Start(t, "skerry", "server")
		for server.Running() && !strings.Contains(server.Log(t), "Started gossip") {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(delay)
		server.Stop(t)
		if log := server.Log(t); strings.Contains(log, "panic") || strings.Contains(log, "did not stop") {
			t.Fatalf("stopped %s into its start:\n%s", delay, log)
		}
	}
}

func expectSameRun(t *testing.T, before, after harness.Reply) {
	t.Helper()
	if !after.Started.Equal(before.Started) {
		t.Errorf("the container started at %v, and again at %v", before.Started, after.Started)
	}
}

func isControl(p nshost.Process) bool { return len(p.Args) > 1 && p.Args[1] == "control" }

func isWorkloadServer(p nshost.Process) bool {
	return p.Name == "workload" && slices.Contains(p.Args, "serve")
}

func TestKillall(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	bystander := h.Start(t, "sleep", "infinity")
	h.Run(t, "nft", "add", "table", "inet", "bystander")
	links, mounts := linkNames(t, h), h.Run(t, "findmnt", "--list", "--output=TARGET")

	c := harness.StartCluster(t, h)
	url := runBehindService(t, c, harness.Pod("web", "serve"))
	h.Call(t, url)

	h.Run(t, "skerry", "killall")
	c.Server.Wait(t)
	if left := hostProcesses(t, h, func(p nshost.Process) bool { return p.PID != bystander.PID() }); len(left) > 0 {
		t.Errorf("still running: %v", left)
	}
	if !bystander.Running() {
		t.Error("killall ended a process that is not Skerry's")
	}
	for _, state := range []struct{ what, got, want string }{
		{"links", linkNames(t, h), links},
		{"mounts", h.Run(t, "findmnt", "--list", "--output=TARGET"), mounts},
		{"rules", fmt.Sprint(strings.Count(h.Run(t, "nft", "list", "ruleset"), strings.TrimPrefix(url, "http://"))), "0"},
	} {
		if state.got != state.want {
			t.Errorf("%s after killall:\n%s\nwant:\n%s", state.what, state.got, state.want)
		}
	}
	expectText(t, h.Run(t, "nft", "list", "tables"), "bystander")
	h.Run(t, "skerry", "killall") // with nothing left to do

	harness.StartCluster(t, h)
	h.Call(t, url)
}

func linkNames(t *testing.T, h *harness.Host) string { return h.Run(t, "ls", "/sys/class/net") }

func TestHostShutdown(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	c := harness.StartCluster(t, h)
	const farewell = "/var/lib/farewell"
	pod := harness.Pod("web", "serve", "-term-delay=2s", "-term-file=/host"+farewell)
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "lib", MountPath: "/host/var/lib"}}
	pod.Spec.Volumes = []corev1.Volume{{Name: "lib", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib"}}}}
	url := runBehindService(t, c, pod)
	h.Call(t, url)

	for init, beginShutdown := range map[string]func(){
		"systemd": func() {
			h.Run(t, "mkdir", "-p", "/run/systemd/system")
			h.WriteFile(t, "/usr/local/bin/systemctl", "#!/bin/sh\necho stopping\nexit 1\n", 0o755)
		},
		"OpenRC": func() { h.WriteFile(t, "/run/openrc/softlevel", "reboot", 0o644) },
	} {
		beginShutdown()
		c.Server.Stop(t)
		if !h.Exists(farewell) {
			t.Errorf("under %s, the pod did not get SIGTERM and time to stop", init)
		}
		if left := hostProcesses(t, h, isWorkloadServer); len(left) > 0 {
			t.Errorf("under %s, still running: %v", init, left)
		}
		h.Run(t, "rm", "-f", farewell)

		harness.Must(t, h.Stop())
		harness.Must(t, h.Boot())
		c = harness.StartCluster(t, h)
		// No controller would replace this pod, so it answers only if it was not left Failed.
		h.Call(t, url)
		c.WaitForPod(t, "web", "to be ready", harness.IsReady)
	}
}
