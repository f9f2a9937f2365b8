package cluster

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

const (
	cacheDir  = dataDir + "/agent/cache"
	cacheFile = cacheDir + "/state"
	// quickNotReady has the server give up on a silent node sooner.
	quickNotReady = "--kube-controller-manager-arg=node-monitor-grace-period=25s"
)

// step ends the test if it fails, because the next would only fail slowly.
func step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

func cutPowerAndBoot(t *testing.T, h *harness.Host) {
	t.Helper()
	harness.Must(t, h.PowerCut())
	harness.Must(t, h.Boot())
}

// runningContainers asks the runtime, which needs no server, for those of a pod.
func runningContainers(t *testing.T, h *harness.Host, pod string) []string {
	t.Helper()
	var out string
	// The runtime is away for a moment when the node restarts in place.
	harness.Eventually(t, "the runtime to answer", func() (err error) {
		out, err = h.Try("skerry", "crictl", "ps", "--quiet", "--label=io.kubernetes.pod.name="+pod)
		return err
	})
	return strings.Fields(out)
}

func waitForContainers(t *testing.T, h *harness.Host, pod string, count int) (ids []string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("pod %s to run %d containers", pod, count), func() error {
		if ids = runningContainers(t, h, pod); len(ids) != count {
			return fmt.Errorf("it runs %q", ids)
		}
		return nil
	})
	return ids
}

// expectOnSite is expectInPod for a node with no server. It returns the output.
func expectOnSite(t *testing.T, h *harness.Host, pod, text string, args ...string) (out string) {
	t.Helper()
	id := waitForContainers(t, h, pod, 1)[0]
	harness.Eventually(t, fmt.Sprint(args, " in pod ", pod), func() (err error) {
		if out, err = h.Try("skerry", append([]string{"crictl", "exec", "--sync", id, "/workload"}, args...)...); err != nil {
			return err
		}
		return harness.Contains(out, text)
	})
	return out
}

// waitForLocalView waits until the node's own kubectl shows a field of a pod to hold text.
func waitForLocalView(t *testing.T, h *harness.Host, pod, field, text string) {
	t.Helper()
	harness.Eventually(t, field+" of pod "+pod, func() error {
		out, err := h.Try("skerry", "kubectl", "get", "pod", pod, "--output=jsonpath={"+field+"}")
		if err != nil {
			return err
		}
		return harness.Contains(out, text)
	})
}

func waitForSilence(t *testing.T, h *harness.Host, url string) {
	t.Helper()
	harness.Eventually(t, url+" to stop answering", func() error {
		if body, err := h.Get(url); err == nil {
			return fmt.Errorf("it answers %s", body)
		}
		return nil
	})
}

// waitForCache waits until the cache on disk has so many objects of each
// resource, and returns its size.
func waitForCache(t *testing.T, h *harness.Host, want map[string]int) int {
	t.Helper()
	var status struct {
		Cache struct {
			Bytes   int
			Objects map[string]int
		}
	}
	harness.Eventually(t, fmt.Sprint("the cache to hold ", want), func() error {
		out, _ := h.Try("skerry", "status", "-o", "json") // it exits with 1 while offline
		status.Cache.Objects = nil
		err := json.Unmarshal([]byte(out), &status)
		for resource, count := range want {
			if status.Cache.Bytes == 0 || status.Cache.Objects[resource] != count {
				return fmt.Errorf("it is %+v", status.Cache)
			}
		}
		return err
	})
	return status.Cache.Bytes
}

// withSecret mounts a Secret at /secret, and puts its keys in the environment.
func withSecret(pod *corev1.Pod, name string) *corev1.Pod {
	pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}}
	return withVolume(pod, "secret", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}})
}

// withVolume mounts a volume at /NAME.
func withVolume(pod *corev1.Pod, name string, source corev1.VolumeSource) *corev1.Pod {
	main := &pod.Spec.Containers[0]
	main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return pod
}

func nodeCertificates() []string {
	return []string{dataDir + "/agent/tls/client.crt", dataDir + "/agent/tls/serving.crt"}
}

func readCertificate(t *testing.T, h *harness.Host, file string) *x509.Certificate {
	t.Helper()
	chain, err := cert.CertsFromFile(h.Path(file))
	harness.Must(t, err)
	return chain[0]
}
