package cluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skerry/internal/nshost"
	"skerry/tests/harness"
)

const dataDir = "/var/lib/skerry"

// A scenario shares a cluster with others, and leaves it fit for them.
type scenario struct {
	name string
	run  func(*testing.T, *harness.Cluster)
}

// runScenarios runs each scenario in a namespace of its own.
func runScenarios(t *testing.T, c *harness.Cluster, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) { s.run(t, c.InNewNamespace(t)) })
	}
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	if err := harness.Contains(text, parts...); err != nil {
		t.Error(err)
	}
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one with %q", parts)
	}
	expectText(t, err.Error(), parts...)
}

// expectInPod runs the workload in a pod until it prints the text.
func expectInPod(t *testing.T, c *harness.Cluster, pod, text string, args ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(args, " in pod ", pod), func() error {
		out, err := c.Exec(pod, args...)
		if err != nil {
			return err
		}
		return harness.Contains(out, text)
	})
}

// expectRefusal starts a server that must exit with an error, and say why.
func expectRefusal(t *testing.T, h *harness.Host, flags []string, parts ...string) {
	t.Helper()
	server := h.Start(t, "skerry", append([]string{"server"}, flags...)...)
	if code := server.Wait(t); code <= 0 {
		t.Errorf("the server ended with code %d, want an error", code)
	}
	expectText(t, server.Log(t), parts...)
}

func waitUntilHealthy(t *testing.T, h *harness.Host) (status harness.Status) {
	t.Helper()
	harness.Eventually(t, "a healthy status", func() (err error) {
		if status, err = h.Status(); err == nil && (!status.Healthy || !status.ExitedZero) {
			err = fmt.Errorf("%+v", status)
		}
		return err
	})
	return status
}

// expose makes a Service, named as the pod, from port 80 to the workload's.
func expose(t *testing.T, c *harness.Cluster, pod string, kind corev1.ServiceType) *corev1.Service {
	t.Helper()
	service, err := c.Client.CoreV1().Services(c.Namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: pod},
		Spec: corev1.ServiceSpec{
			Type:     kind,
			Selector: map[string]string{"app": pod},
			Ports:    []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}},
		},
	}, metav1.CreateOptions{})
	harness.Must(t, err)
	return service
}

// runBehindService runs a pod, and returns the URL of its Service.
func runBehindService(t *testing.T, c *harness.Cluster, pod *corev1.Pod) string {
	t.Helper()
	service := expose(t, c, pod.Name, corev1.ServiceTypeClusterIP)
	c.RunPod(t, pod)
	return "http://" + service.Spec.ClusterIP
}

// podURL is where a pod's workload listens.
func podURL(pod *corev1.Pod) string { return "http://" + pod.Status.PodIP + ":8080" }

func hostProcesses(t *testing.T, h *harness.Host, match func(nshost.Process) bool) []nshost.Process {
	t.Helper()
	all, err := h.Processes()
	harness.Must(t, err)
	return slices.DeleteFunc(all, func(p nshost.Process) bool { return !match(p) })
}

func isShim(p nshost.Process) bool { return strings.HasPrefix(p.Name, "containerd-shim") }

// walkFiles visits the regular files under a folder of the host, and gives
// their paths in the host.
func walkFiles(t *testing.T, h *harness.Host, dir string, visit func(path string, info fs.FileInfo, data []byte)) {
	t.Helper()
	root := os.DirFS(h.Path(dir))
	harness.Must(t, fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		data, err := fs.ReadFile(root, path)
		if err == nil {
			visit(filepath.Join(dir, path), info, data)
		}
		return err
	}))
}

// fingerprint describes every file under a folder, one a line.
func fingerprint(t *testing.T, h *harness.Host, dir string) []string {
	t.Helper()
	var lines []string
	walkFiles(t, h, dir, func(path string, info fs.FileInfo, data []byte) {
		lines = append(lines, fmt.Sprintf("%s %s %s %x", path, info.Mode(), info.ModTime(), sha256.Sum256(data)))
	})
	return lines
}

// awaitKubectl returns what kubectl prints, once that has the text.
func awaitKubectl(t *testing.T, c *harness.Cluster, text string, args ...string) (out string) {
	t.Helper()
	harness.Eventually(t, "kubectl "+strings.Join(args, " ")+" through "+c.Name, func() (err error) {
		out, err = c.TryKubectl("", args...)
		return errors.Join(err, harness.Contains(out, text))
	})
	return out
}

// expectReachable waits until exec and logs work for each pod.
func expectReachable(t *testing.T, c *harness.Cluster, pods ...string) {
	t.Helper()
	for _, pod := range pods {
		expectInPod(t, c, pod, "v1", "env", "WORKLOAD_VERSION")
		awaitKubectl(t, c, "listening on", "logs", pod)
	}
}

// expectGivesUp waits for a server or agent to end for good, and to say why.
func expectGivesUp(t *testing.T, skerry *harness.Process, parts ...string) {
	t.Helper()
	const badSettings = 78
	if code := skerry.Wait(t); code != badSettings {
		t.Errorf("Skerry ended with code %d, want %d", code, badSettings)
	}
	log := skerry.Log(t)
	expectText(t, log, append(parts, "Fix: ")...)
	if strings.Contains(log, "panic") {
		t.Errorf("Skerry panicked:\n%s", log)
	}
}
