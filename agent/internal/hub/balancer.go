package hub

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skerry/internal/wire"
)

// withOwnAddresses shows kube-proxy a load balancer as this node has it: on
// each of the addresses that it has now, whatever the status last said.
func (h *Hub) withOwnAddresses(service *corev1.Service) *corev1.Service {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || !slices.Contains(strings.Split(service.Annotations[wire.BalancerAnnotation], ","), h.Node) {
		return service
	}
	service = clone(service)
	service.Status.LoadBalancer.Ingress = nil
	for _, ip := range h.Addresses {
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)})
	}
	return service
}
