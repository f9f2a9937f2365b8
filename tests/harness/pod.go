package harness

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Pod describes a pod, labelled app=NAME, whose one container runs the workload
// with the given arguments.
func Pod(name string, args ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: Image, Args: args}}},
	}
}

// CreatePod creates a pod and does not wait for it.
func (c *Cluster) CreatePod(t testing.TB, pod *corev1.Pod) {
	t.Helper()
	_, err := c.Client.CoreV1().Pods(c.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	Must(t, err)
}

// RunPod creates a pod and returns it once it is ready.
func (c *Cluster) RunPod(t testing.TB, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	c.CreatePod(t, pod)
	return c.WaitForPod(t, pod.Name, "to be ready", IsReady)
}

// WaitForPod returns the named pod once it satisfies done.
func (c *Cluster) WaitForPod(t testing.TB, name, what string, done func(*corev1.Pod) bool) (pod *corev1.Pod) {
	t.Helper()
	Eventually(t, "pod "+name+" "+what, func() (err error) {
		if pod, err = c.Client.CoreV1().Pods(c.Namespace).Get(t.Context(), name, metav1.GetOptions{}); err != nil || done(pod) {
			return err
		}
		status, _ := json.Marshal(pod.Status) // it came from JSON
		return fmt.Errorf("its status is %s", status)
	})
	return pod
}

// IsReady reports whether a pod's Ready condition is true.
func IsReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// Exec runs the workload inside a pod, with `kubectl exec`.
func (c *Cluster) Exec(pod string, args ...string) (string, error) {
	return c.TryKubectl("", append([]string{"exec", pod, "--", "/workload"}, args...)...)
}

// Reply is how the workload's server answers a request for /.
type Reply struct {
	Version  string
	Hostname string
	// Client is the address from which the request seemed to come.
	Client string
	// Started tells one run of a container from the next.
	Started time.Time
}

// ParseReply decodes the result of Host.Get, or of the workload's get.
func ParseReply(body string, err error) (Reply, error) {
	var reply Reply
	if err == nil {
		err = json.Unmarshal([]byte(body), &reply)
	}
	return reply, err
}

// Call waits for the workload's server at url to answer the host.
func (h *Host) Call(t testing.TB, url string) (reply Reply) {
	t.Helper()
	Eventually(t, url+" to answer host "+h.Name, func() (err error) {
		reply, err = ParseReply(h.Get(url))
		return err
	})
	return reply
}

// CallFromPod waits for the workload's server at url to answer a pod.
func (c *Cluster) CallFromPod(t testing.TB, pod, url string) (reply Reply) {
	t.Helper()
	Eventually(t, url+" to answer pod "+pod, func() (err error) {
		reply, err = ParseReply(c.Exec(pod, "get", url))
		return err
	})
	return reply
}
