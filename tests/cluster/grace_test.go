package cluster

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

// evictionSeconds stands in for upstream's 300.
const evictionSeconds = 4

func TestGrace(t *testing.T) {
	t.Parallel()
	hasty := []string{
		"--kube-controller-manager-arg=node-monitor-grace-period=25s",
		"--kube-controller-manager-arg=node-monitor-period=1s",
		"--kube-controller-manager-arg=node-eviction-rate=10",
		fmt.Sprint("--kube-apiserver-arg=default-unreachable-toleration-seconds=", evictionSeconds),
	}
	c := harness.StartCluster(t, harness.NewHost(t), hasty...)
	choosy := c.AddAgent(t, c.LAN.NewHost(t, "choosy"), "--offline-grace=forever")
	plain := c.AddAgent(t, c.LAN.NewHost(t, "plain"))
	t.Run("on an agent", func(t *testing.T) { checkGrace(t, c.InNewNamespace(t), choosy.Host, plain.Host) })

	choosy.Process.Stop(t)
	c.Server.Stop(t)
	c = harness.StartCluster(t, c.Host, append(hasty, "--offline-grace=1h")...)
	c.AddAgent(t, choosy.Host, "--offline-grace=0")
	t.Run("as the server's default", func(t *testing.T) { checkGrace(t, c.InNewNamespace(t), plain.Host, choosy.Host) })
}

// checkGrace cuts off a node that has a grace and one that has none, for longer
// than the eviction timeout.
func checkGrace(t *testing.T, c *harness.Cluster, graced, ordinary *harness.Host) {
	for _, h := range []*harness.Host{graced, ordinary} {
		h.WaitForLink(t, true)
		c.WaitForNode(t, h.Name, "to lose its taints", func(n *corev1.Node) bool { return len(n.Spec.Taints) == 0 })
	}
	c.Apply(t, fmt.Sprintf(roamingDeployment, ordinary.Name, harness.Image))
	c.CreatePod(t, tolerating(harness.PodOn(graced.Name, "own-as-default", "serve"), evictionSeconds))
	c.CreatePod(t, tolerating(harness.PodOn(graced.Name, "own-later", "serve"), 2*evictionSeconds))
	patient := c.RunPod(t, tolerating(harness.PodOn(ordinary.Name, "own-long", "serve"), 3600))
	scheduled := harness.Pod("kept", "serve")
	scheduled.Spec.NodeSelector = map[string]string{corev1.LabelHostname: graced.Name}
	survivors := map[*corev1.Pod]harness.Reply{c.RunPod(t, scheduled): {}, patient: {}}
	for pod := range survivors {
		survivors[pod] = c.Call(t, podURL(pod))
	}
	waitForRoamer(t, c, ordinary.Name)

	graced.Cut(t)
	ordinary.Cut(t)
	waitForRoamer(t, c, c.Name)
	// The last of these shows that the default's time has long run out.
	waitForEviction(t, c, "own-as-default")
	waitForEviction(t, c, "own-later")
	expectText(t, c.Kubectl(t, "get", "node", graced.Name), "NotReady")

	c.LAN.Heal(t)
	for _, h := range []*harness.Host{graced, ordinary} {
		c.WaitForNode(t, h.Name, "to be ready", harness.IsNodeReady)
	}
	c.Kubectl(t, "wait", "--for=delete", "--timeout=2m", "pod/own-as-default", "pod/own-later")
	for pod, before := range survivors {
		if now := c.WaitForPod(t, pod.Name, "to be ready", harness.IsReady); now.DeletionTimestamp != nil {
			t.Errorf("pod %s was evicted", pod.Name)
		}
		expectSameRun(t, before, c.Call(t, podURL(pod)))
	}
	c.Kubectl(t, "delete", "deployments,pods", "--all", "--wait=false")
}

const roamingDeployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: roamer}
spec:
  selector: {matchLabels: {app: roamer}}
  template:
    metadata: {labels: {app: roamer}}
    spec:
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference: {matchFields: [{key: metadata.name, operator: In, values: [%q]}]}
      containers: [{name: main, image: %q}]
`

func tolerating(pod *corev1.Pod, seconds int64) *corev1.Pod {
	pod.Spec.Tolerations = []corev1.Toleration{{
		Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds,
	}}
	return pod
}

func waitForRoamer(t *testing.T, c *harness.Cluster, node string) {
	t.Helper()
	harness.Eventually(t, "the Deployment to run on "+node, func() error {
		pods, err := c.Client.CoreV1().Pods(c.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=roamer", FieldSelector: "spec.nodeName=" + node})
		if err == nil && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return harness.IsReady(&pod) }) {
			err = fmt.Errorf("none of its %d pods there is ready", len(pods.Items))
		}
		return err
	})
}

// waitForEviction is for a node that is cut off, whose pods linger as Terminating.
func waitForEviction(t *testing.T, c *harness.Cluster, name string) {
	t.Helper()
	c.WaitForPod(t, name, "to be evicted", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}
