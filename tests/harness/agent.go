package harness

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TokenFile is where a server writes its full token.
const TokenFile = "/var/lib/skerry/server/token"

// Agent is a host that runs `skerry agent`. Its Node has the host's name.
type Agent struct {
	*Host
	Process *Process
}

// URL is the address at which agents join the server.
func (c *Cluster) URL() string { return "https://" + c.IP + ":6443" }

// Token returns the server's full token.
func (c *Cluster) Token(t testing.TB) string {
	t.Helper()
	return strings.TrimSpace(c.ReadFile(t, TokenFile))
}

// AddAgent joins a host to the cluster, and waits until its Node is ready.
// Call it again to restart an agent that has stopped.
//
//	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
func (c *Cluster) AddAgent(t testing.TB, h *Host, flags ...string) *Agent {
	t.Helper()
	a := h.StartAgent(t, append([]string{"--server", c.URL(), "--token", c.Token(t)}, flags...)...)
	a.Process.WaitForLog(t, ReadyLine)
	c.WaitForNode(t, h.Name, "to be ready", IsNodeReady)
	return a
}

// StartAgent gives the host the workload's images, and starts `skerry agent`
// with only the given flags. It does not wait.
func (h *Host) StartAgent(t testing.TB, flags ...string) *Agent {
	t.Helper()
	h.AddWorkloadImages(t)
	return &Agent{Host: h, Process: h.Start(t, "skerry", append([]string{"agent"}, flags...)...)}
}

// WaitForNode returns the named Node once it satisfies done.
func (c *Cluster) WaitForNode(t testing.TB, name, what string, done func(*corev1.Node) bool) (node *corev1.Node) {
	t.Helper()
	Eventually(t, "node "+name+" "+what, func() (err error) {
		if node, err = c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{}); err != nil || done(node) {
			return err
		}
		return fmt.Errorf("its conditions are %v", node.Status.Conditions)
	})
	return node
}

// IsNodeReady reports whether a Node's Ready condition is true.
func IsNodeReady(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// WaitForLink waits until the host's node says that it is, or is not, connected.
func (h *Host) WaitForLink(t testing.TB, connected bool) (status Status) {
	t.Helper()
	Eventually(t, fmt.Sprintf("the link of %s to have connected=%t", h.Name, connected), func() (err error) {
		if status, err = h.Status(); err != nil || status.Link.Server != "" && status.Link.Connected == connected {
			return err
		}
		return fmt.Errorf("its status is %+v", status)
	})
	return status
}

// PodOn is Pod, bound to a node.
func PodOn(node, name string, args ...string) *corev1.Pod {
	pod := Pod(name, args...)
	pod.Spec.NodeName = node
	return pod
}
