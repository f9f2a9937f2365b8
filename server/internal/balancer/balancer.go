// Package balancer has LoadBalancer Services answer on the nodes' addresses. It
// only decides which nodes; on those, kube-proxy does the rest.
package balancer

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"
	"k8s.io/utils/ptr"

	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/netplugin/ingress"
	"skerry/server/internal/addon"
)

// Options configure the controller.
type Options struct {
	// Disabled has it only take back what it gave.
	Disabled bool
	// Reserved are Skerry's own ports.
	Reserved []Port
	// OwnProxy is set where kube-proxy is replaced by one that goes by the status alone.
	OwnProxy bool
}

type controller struct {
	addon.API
	Options
	core      coreinformers.Interface
	endpoints discoverylisters.EndpointSliceLister
}

// New returns the controller.
func New(api addon.API, o Options) addon.Run {
	core, endpoints := api.Informers.Core().V1(), api.Informers.Discovery().V1().EndpointSlices()
	c := controller{api, o, core, endpoints.Lister()}
	return addon.Loop(supervise.NewTrigger(), c.reconcile,
		core.Services().Informer(), core.Nodes().Informer(), core.Pods().Informer(), endpoints.Informer(), api.Documents.Informer)
}

func (c controller) reconcile(ctx context.Context) error {
	var errs []error
	state := cluster{reserved: c.Reserved}
	for _, service := range addon.Sorted(c.core.Services().Lister().List(labels.Everything())) {
		if !c.Disabled && service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil {
			state.services = append(state.services, service)
		} else if metav1.HasAnnotation(service.ObjectMeta, wire.BalancerAnnotation) {
			errs = append(errs, c.publish(ctx, service, nil))
		}
	}
	if len(state.services) == 0 {
		return errors.Join(errs...)
	}
	state.nodes, state.pods = addon.Sorted(c.core.Nodes().Lister().List(labels.Everything())), addon.Sorted(c.core.Pods().Lister().List(labels.Everything()))
	state.ingress = c.ingressPorts()
	for i, place := range state.plan() {
		service := state.services[i]
		errs = append(errs, c.publish(ctx, service, place.nodes))
		warn := func(reason, message string) {
			c.Events.Warn(ctx, corev1.SchemeGroupVersion.WithKind("Service"), service, reason, message)
		}
		switch {
		case len(place.collisions) > 0:
			warn("PortConflict", "It does not answer where a port is in use: "+strings.Join(place.collisions[:min(len(place.collisions), 5)], "; "))
		case len(place.nodes) == 0:
			warn("NoNodes", "No node may answer for it. Check the labels "+enableLabel+" and "+poolLabel)
		case slices.ContainsFunc(portsOf(service), func(p Port) bool { return slices.Contains(state.ingress, p) }):
			warn("PortConflict", "It holds a port that the built-in ingress needs too, which gets no traffic on these nodes")
		}
	}
	return errors.Join(errs...)
}

func (c controller) ingressPorts() (ports []Port) {
	document, exists, _ := c.Documents.Informer.GetStore().GetByKey(wire.SystemNamespace + "/" + wire.IngressDocument)
	if !exists {
		return nil
	}
	table, _ := wire.ReadDocument[ingress.Table](document.(*corev1.ConfigMap)) // its controller repairs it
	for _, port := range table.Ports {
		ports = append(ports, Port{corev1.ProtocolTCP, int32(port.Number)})
	}
	return ports
}

func (c controller) publish(ctx context.Context, service *corev1.Service, nodes []*corev1.Node) error {
	next := service.DeepCopy()
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	if delete(next.Annotations, wire.BalancerAnnotation); len(names) > 0 {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, wire.BalancerAnnotation, strings.Join(names, ","))
	}
	// In this mode other nodes leave the address alone, so no node can claim another's traffic.
	mode := corev1.LoadBalancerIPModeProxy
	if c.OwnProxy {
		mode = corev1.LoadBalancerIPModeVIP
	}
	next.Status.LoadBalancer.Ingress = nil
	for _, ip := range addon.PublicAddresses(c.serving(service, nodes)) {
		if slices.Contains(service.Spec.IPFamilies, familyOf(ip)) {
			next.Status.LoadBalancer.Ingress = append(next.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: ip.String(), IPMode: &mode})
		}
	}
	if equality.Semantic.DeepEqual(next, service) {
		return nil
	}
	_, err := c.Client.CoreV1().Services(service.Namespace).UpdateStatus(ctx, next, metav1.UpdateOptions{FieldManager: addon.Manager})
	return addon.Settled(err)
}

func familyOf(ip netip.Addr) corev1.IPFamily {
	if ip.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// serving leaves out the nodes that would drop a Service's traffic for want of a local pod.
func (c controller) serving(service *corev1.Service, nodes []*corev1.Node) []*corev1.Node {
	if service.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
		return nodes
	}
	withPod := map[string]bool{}
	for _, slice := range addon.Sorted(c.endpoints.EndpointSlices(service.Namespace).List(labels.SelectorFromSet(labels.Set{discoveryv1.LabelServiceName: service.Name}))) {
		for _, endpoint := range slice.Endpoints {
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				withPod[ptr.Deref(endpoint.NodeName, "")] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return !withPod[node.Name] })
}
