package usage

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/metrics/pkg/apis/metrics"
)

// window is about the time over which a kubelet averages CPU use.
const window = 15 * time.Second

// wanted reports whether a request selects an object.
type wanted func(metav1.Object) bool

func keep[T metav1.Object](all []T, want wanted) []T {
	all = slices.DeleteFunc(all, func(o T) bool { return !want(o) })
	slices.SortFunc(all, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return all
}

func (s *Source) nodeMetrics(ctx context.Context, _ string, want wanted) (items []runtime.Object) {
	nodes, _ := s.Nodes.List(labels.Everything()) // a cache cannot fail
	nodes = keep(nodes, want)
	summaries := s.gather(ctx, nodes)
	for _, node := range nodes {
		if summary := summaries[node.Name]; summary != nil {
			if used := usageOf(summary.Node.CPU, summary.Node.Memory); used != nil {
				items = append(items, &metrics.NodeMetrics{ObjectMeta: metaOf(node), Timestamp: summary.Node.CPU.Time, Window: metav1.Duration{Duration: window}, Usage: used})
			}
		}
	}
	return items
}

func (s *Source) podMetrics(ctx context.Context, namespace string, want wanted) (items []runtime.Object) {
	pods, _ := s.Pods.Pods(namespace).List(labels.Everything())
	pods = keep(pods, want)
	var nodes []*corev1.Node
	for _, pod := range pods {
		if node, _ := s.Nodes.Get(pod.Spec.NodeName); node != nil && pod.Status.Phase == corev1.PodRunning && !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	summaries := s.gather(ctx, nodes)
	for _, pod := range pods {
		// Only a pod's own node is believed.
		summary := cmp.Or(summaries[pod.Spec.NodeName], &stats.Summary{})
		if i := slices.IndexFunc(summary.Pods, func(p stats.PodStats) bool { return p.PodRef.UID == string(pod.UID) }); i >= 0 {
			if item := podUsage(pod, summary.Pods[i]); item != nil {
				items = append(items, item)
			}
		}
	}
	return items
}

// podUsage returns nil until every container has figures: a part would pass for the whole.
func podUsage(pod *corev1.Pod, figures stats.PodStats) *metrics.PodMetrics {
	item := &metrics.PodMetrics{ObjectMeta: metaOf(pod), Window: metav1.Duration{Duration: window}}
	for _, container := range figures.Containers {
		used := usageOf(container.CPU, container.Memory)
		if used == nil {
			return nil
		}
		item.Timestamp, item.Containers = container.CPU.Time, append(item.Containers, metrics.ContainerMetrics{Name: container.Name, Usage: used})
	}
	if len(item.Containers) == 0 {
		return nil
	}
	return item
}

func metaOf(o metav1.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: o.GetName(), Namespace: o.GetNamespace(), Labels: o.GetLabels(), CreationTimestamp: metav1.Now()}
}

func usageOf(cpu *stats.CPUStats, memory *stats.MemoryStats) corev1.ResourceList {
	if cpu == nil || cpu.UsageNanoCores == nil || memory == nil || memory.WorkingSetBytes == nil {
		return nil
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(min(*cpu.UsageNanoCores, math.MaxInt64)), resource.Nano),
		corev1.ResourceMemory: *resource.NewQuantity(int64(min(*memory.WorkingSetBytes, math.MaxInt64)), resource.BinarySI),
	}
}
