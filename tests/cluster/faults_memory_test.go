package cluster

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"skerry/internal/memory"
	"skerry/tests/harness"
)

// TestFaultsMemory has what needs no small machine. The rest is in tests/vm.
func TestFaultsMemory(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	h := harness.NewHost(t)
	c := harness.StartCluster(t, h)
	reserve := memory.ReserveOf(memory.Total(), true)
	awaitReserve := func(t *testing.T, bytes int64) {
		t.Helper()
		c.WaitForNode(t, h.Name, fmt.Sprint("to hold back ", bytes, " bytes"), func(node *corev1.Node) bool {
			held := node.Status.Capacity.Memory().Value() - node.Status.Allocatable.Memory().Value()
			return held <= bytes && held > bytes-memory.MiB
		})
	}

	t.Run("memory is reserved by default", func(t *testing.T) {
		awaitReserve(t, reserve.Skerry+reserve.Host+reserve.Eviction)
	})

	t.Run("a Helm job is the first to be killed", func(t *testing.T) {
		const endless = "apiVersion: v1\nkind: Pod\nmetadata: {name: hook, annotations: {helm.sh/hook: pre-install}}\n" +
			"spec: {nodeSelector: {absent: label}, containers: [{name: main, image: none}]}\n"
		c.Apply(t, helmChartText("waits", inlineChart(t, "1.0.0", map[string]string{"templates/hook.yaml": endless})))
		c.WaitForPod(t, "hook", "to be made", func(*corev1.Pod) bool { return true })
		expectText(t, h.Run(t, "sh", "-c", `cat "$(dirname "$(grep -sl 'helm-jo[b]' /proc/[0-9]*/cmdline)")/oom_score_adj"`), "1000")
	})

	t.Run("a pod is evicted for passing its own limit of storage", func(t *testing.T) {
		// If it ended with status 0, the kubelet would call it Succeeded and drop the reason.
		pod := harness.Pod("writer", "serve", "-term-delay=1h")
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceEphemeralStorage: resource.MustParse("1")}
		c.CreatePod(t, pod)
		pod = c.WaitForPod(t, pod.Name, "to be evicted", func(pod *corev1.Pod) bool { return pod.Status.Reason == "Evicted" })
		expectText(t, pod.Status.Message, "ephemeral")
	})

	t.Run("each of the user's settings replaces its default", func(t *testing.T) {
		c.Server.Stop(t)
		h.WriteFile(t, "/etc/kubelet.yaml", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nsystemReserved: {memory: 20Mi}\n", 0o600)
		c = harness.StartCluster(t, h, "--kubelet-arg=config=/etc/kubelet.yaml", "--kubelet-arg=kube-reserved=memory=10Mi", "--kubelet-arg=eviction-hard=memory.available<40Mi")
		awaitReserve(t, 70*memory.MiB)
	})
}
