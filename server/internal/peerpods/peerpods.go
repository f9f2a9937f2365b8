// Package peerpods tells nodes what their network policies must know of other
// nodes' pods, whose specs they may not read.
package peerpods

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/server/internal/addon"
)

// New returns the controller.
func New(api addon.API) addon.Run {
	pods, policies := api.Informers.Core().V1().Pods(), api.Informers.Networking().V1().NetworkPolicies()
	nodes := api.Informers.Core().V1().Nodes()
	return addon.Loop(supervise.NewTrigger(), func(ctx context.Context) error {
		byNode := map[string][]wire.Pod{}
		// A lone node knows every pod already.
		if len(policies.Informer().GetStore().ListKeys()) > 0 && len(nodes.Informer().GetStore().ListKeys()) > 1 {
			byNode = trim(addon.Sorted(pods.Lister().List(labels.Everything())))
		}
		return addon.Publish(ctx, api.Documents, wire.PodsDocument, byNode)
	}, pods.Informer(), policies.Informer(), nodes.Informer(), api.Documents.Informer)
}

func trim(pods []*corev1.Pod) map[string][]wire.Pod {
	byNode := map[string][]wire.Pod{}
	for _, pod := range pods {
		if trimmed := wire.TrimPod(pod); wire.OnPodNetwork(pod) && len(trimmed.IPs) > 0 {
			byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], trimmed)
		}
	}
	return byNode
}
