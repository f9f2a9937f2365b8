package balancer

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"skerry/internal/wire"
)

// k3s's labels, which pick the nodes that answer.
const (
	enableLabel = "svccontroller.k3s.cattle.io/enablelb"
	poolLabel   = "svccontroller.k3s.cattle.io/lbpool"
)

// Port is one of a host's.
type Port struct {
	Protocol corev1.Protocol
	Number   int32
}

// cluster is what a plan is made from.
type cluster struct {
	// services are the load balancers, the oldest first.
	services []*corev1.Service
	nodes    []*corev1.Node
	pods     []*corev1.Pod
	// reserved ports are never given away, and those of the ingress not to a newcomer.
	reserved, ingress []Port
}

// placement is where one Service answers.
type placement struct {
	nodes []*corev1.Node
	// collisions say why it does not on others.
	collisions []string
}

// plan gives each port of each node to one Service. One that has it keeps it.
func (c cluster) plan() []placement {
	placements := make([]placement, len(c.services))
	picky := slices.ContainsFunc(c.nodes, func(node *corev1.Node) bool { return node.Labels[enableLabel] == "true" })
	answering := make([]sets.Set[string], len(c.services))
	for i, service := range c.services {
		answering[i] = sets.New(strings.Split(service.Annotations[wire.BalancerAnnotation], ",")...)
	}
	podsOn := map[string][]*corev1.Pod{}
	for _, pod := range c.pods {
		podsOn[pod.Spec.NodeName] = append(podsOn[pod.Spec.NodeName], pod)
	}
	for _, node := range c.nodes {
		if picky && node.Labels[enableLabel] != "true" || metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers) {
			continue
		}
		holders := map[Port]string{}
		hold(holders, "Skerry itself", c.reserved...)
		for _, incumbents := range []bool{true, false} {
			for i, service := range c.services {
				pool, pooled := service.Labels[poolLabel]
				if answering[i].Has(node.Name) != incumbents || pooled && node.Labels[poolLabel] != pool {
					continue
				}
				ports := portsOf(service)
				if j := slices.IndexFunc(ports, func(p Port) bool { return holders[p] != "" }); j >= 0 {
					placements[i].collisions = append(placements[i].collisions,
						fmt.Sprintf("port %d/%s of node %s is taken by %s", ports[j].Number, ports[j].Protocol, node.Name, holders[ports[j]]))
					continue
				}
				hold(holders, "Service "+service.Namespace+"/"+service.Name, ports...)
				placements[i].nodes = append(placements[i].nodes, node)
			}
			hold(holders, "the ingress", c.ingress...)
			holdHostPorts(holders, podsOn[node.Name])
		}
	}
	return placements
}

func portsOf(service *corev1.Service) (ports []Port) {
	for _, port := range service.Spec.Ports {
		ports = append(ports, Port{port.Protocol, port.Port})
	}
	return ports
}

func hold(holders map[Port]string, holder string, ports ...Port) {
	for _, port := range ports {
		if holders[port] == "" {
			holders[port] = holder
		}
	}
}

func holdHostPorts(holders map[Port]string, pods []*corev1.Pod) {
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		for _, container := range pod.Spec.Containers {
			for _, port := range container.Ports {
				// A pod on the host's network is more likely the Service's own backend.
				if port.HostPort != 0 && !pod.Spec.HostNetwork {
					hold(holders, "pod "+pod.Namespace+"/"+pod.Name, Port{port.Protocol, port.HostPort})
				}
			}
		}
	}
}
