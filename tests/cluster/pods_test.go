package cluster

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skerry/tests/harness"
)

func TestPods(t *testing.T) {
	t.Parallel()
	runScenarios(t, harness.StartCluster(t, harness.NewHost(t)), []scenario{
		{"logs, exec and port-forward", checkStreams},
		{"volumes", checkVolumes},
		{"probes", checkProbes},
		{"limits", checkLimits},
		{"seccomp", checkSeccomp},
		{"one shim", checkSharedShim},
		{"container metrics", checkContainerMetrics},
	})
}

func checkStreams(t *testing.T, c *harness.Cluster) {
	c.RunPod(t, harness.Pod("web", "serve"))
	c.Start(t, "skerry", "kubectl", "--namespace="+c.Namespace, "logs", "--follow", "web").WaitForLog(t, "listening on :8080")

	input := strings.Repeat("more than fits in one frame\n", 10_000)
	out, err := c.TryKubectl(input, "exec", "--stdin", "web", "--", "/workload", "echo")
	harness.Must(t, err)
	if out != input {
		t.Errorf("exec echoed %d bytes of %d", len(out), len(input))
	}
	_, err = c.Exec("web", "exit", "7")
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 {
		t.Errorf("exec gave %v, want exit code 7", err)
	}

	c.Start(t, "skerry", "kubectl", "--namespace="+c.Namespace, "port-forward", "web", "18080:8080")
	if reply := c.Call(t, "http://127.0.0.1:18080"); reply.Hostname != "web" {
		t.Errorf("port-forward reached %s", reply.Hostname)
	}
}

func checkVolumes(t *testing.T, c *harness.Cluster) {
	c.WriteFile(t, "/var/lib/site/name", "from the host", 0o644)
	c.Apply(t, `
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: teal}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: open sesame}
---
apiVersion: v1
kind: Pod
metadata: {name: reader, labels: {role: reading}}
spec:
  containers:
  - name: main
    image: `+harness.Image+`
    volumeMounts:
    - {name: settings, mountPath: /settings}
    - {name: settings, mountPath: /only-colour, subPath: colour}
    - {name: login, mountPath: /login}
    - {name: projected, mountPath: /projected}
    - {name: scratch, mountPath: /scratch}
    - {name: site, mountPath: /site}
  volumes:
  - {name: settings, configMap: {name: settings}}
  - {name: login, secret: {secretName: login}}
  - {name: scratch, emptyDir: {medium: Memory}}
  - {name: site, hostPath: {path: /var/lib/site}}
  - name: projected
    projected:
      sources:
      - configMap: {name: settings}
      - secret: {name: login}
      - downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}
      - serviceAccountToken: {path: token, audience: tests}
`)
	c.WaitForPod(t, "reader", "to be ready", harness.IsReady)
	_, err := c.Exec("reader", "write", "/scratch/note", "kept in memory")
	harness.Must(t, err)
	for file, text := range map[string]string{
		"/settings/colour":    "teal",
		"/only-colour":        "teal",
		"/login/password":     "open sesame",
		"/projected/colour":   "teal",
		"/projected/password": "open sesame",
		"/projected/labels":   `role="reading"`,
		"/projected/token":    "eyJ", // how every JWT begins
		"/scratch/note":       "kept in memory",
		"/site/name":          "from the host",
	} {
		expectInPod(t, c, "reader", text, "cat", file)
	}
}

func checkProbes(t *testing.T, c *harness.Cluster) {
	pod := harness.Pod("web", "serve")
	main := &pod.Spec.Containers[0]
	main.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{
		Exec: &corev1.ExecAction{Command: []string{"/workload", "get", "http://127.0.0.1:8080/probe/ready"}},
	}}
	main.LivenessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{
		HTTPGet: &corev1.HTTPGetAction{Path: "/probe/live", Port: intstr.FromInt32(8080)},
	}}
	url := podURL(c.RunPod(t, pod))
	tell := func(path string) {
		_, err := c.Get(url + path)
		harness.Must(t, err)
	}

	tell("/probe/ready/fail")
	c.WaitForPod(t, "web", "to be unready", func(p *corev1.Pod) bool { return !harness.IsReady(p) })
	tell("/probe/live/fail")
	c.WaitForPod(t, "web", "to restart and be ready", func(p *corev1.Pod) bool {
		return harness.IsReady(p) && p.Status.ContainerStatuses[0].RestartCount > 0
	})
}

func checkLimits(t *testing.T, c *harness.Cluster) {
	limited := func(name string, args ...string) *corev1.Pod {
		pod := harness.Pod(name, args...)
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("250m"),
			corev1.ResourceMemory: resource.MustParse("64Mi"),
		}
		return pod
	}
	c.CreatePod(t, limited("modest", "alloc", "8"))
	c.CreatePod(t, limited("greedy", "alloc", "512"))
	c.RunPod(t, limited("web", "serve"))
	for name, want := range map[string]string{"modest": "Completed", "greedy": "OOMKilled"} {
		pod := c.WaitForPod(t, name, "to end", func(p *corev1.Pod) bool {
			return p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
		})
		expectText(t, fmt.Sprint(pod.Status.ContainerStatuses), want)
	}

	quota := "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"
	if c.Exists("/sys/fs/cgroup/cgroup.controllers") {
		quota = "/sys/fs/cgroup/cpu.max"
	}
	expectInPod(t, c, "web", "25000", "cat", quota)
}

func checkSeccomp(t *testing.T, c *harness.Cluster) {
	c.WriteFile(t, "/var/lib/kubelet/seccomp/no-mkdir.json",
		`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`, 0o644)
	run := func(name string, profile corev1.SeccompProfile) {
		pod := harness.Pod(name, "serve")
		pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{SeccompProfile: &profile}
		c.RunPod(t, pod)
	}

	run("default", corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	expectInPod(t, c, "default", "Seccomp:\t2", "cat", "/proc/1/status")
	// Sandboxes have a profile of Skerry's.
	expectText(t, c.Run(t, "sh", "-c", `grep Seccomp: /proc/$(pgrep -ox pause)/status`), "Seccomp:\t2")
	_, err := c.Exec("default", "mkdir", "/new")
	harness.Must(t, err)

	run("strict", corev1.SeccompProfile{Type: corev1.SeccompProfileTypeLocalhost, LocalhostProfile: new("no-mkdir.json")})
	_, err = c.Exec("strict", "mkdir", "/new")
	expectError(t, err, "mkdir /new: operation not permitted")
}

func checkSharedShim(t *testing.T, c *harness.Cluster) {
	c.RunPod(t, harness.Pod("first", "serve"))
	c.RunPod(t, harness.Pod("second", "serve"))
	expectShims(t, c, 1)
}

// expectShims waits because a shim's binary also runs briefly, to start and
// delete containers.
func expectShims(t *testing.T, c *harness.Cluster, want int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(want, " shims"), func() error {
		if shims := hostProcesses(t, c.Host, isShim); len(shims) != want {
			return fmt.Errorf("found %v", shims)
		}
		return nil
	})
}

func checkContainerMetrics(t *testing.T, c *harness.Cluster) {
	c.RunPod(t, harness.Pod("measured", "serve"))
	harness.Eventually(t, "cAdvisor to name the pod", func() error {
		metrics, err := c.TryKubectl("", "get", "--raw", "/api/v1/nodes/server/proxy/metrics/cadvisor")
		if err == nil && !strings.Contains(metrics, `pod="measured"`) {
			err = errors.New("no metric has its name")
		}
		return err
	})
}
