package builtin

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	discoveryapply "k8s.io/client-go/applyconfigurations/discovery/v1"

	"skerry/internal/wire"
)

const (
	dnsService = "kube-dns"
	dnsSlice   = "kube-dns-skerry"
)

// dns points the kube-dns Service at the address on which each node serves
// its own pods.
func (o *Objects) dns(ctx context.Context) error {
	enabled := o.cluster.Enabled("coredns")
	if err := o.removeStaleDNS(ctx, enabled); err != nil || !enabled {
		return err
	}
	spec := coreapply.ServiceSpec().WithClusterIP(o.cluster.DNS.String())
	slice := discoveryapply.EndpointSlice(dnsSlice, metav1.NamespaceSystem).
		WithLabels(map[string]string{discoveryv1.LabelServiceName: dnsService, discoveryv1.LabelManagedBy: "skerry.internal"}).
		WithAddressType(discoveryv1.AddressTypeIPv4).
		WithEndpoints(discoveryapply.Endpoint().WithAddresses(wire.DNSAddress).WithConditions(discoveryapply.EndpointConditions().WithReady(true)))
	for _, port := range []struct {
		name     string
		protocol corev1.Protocol
	}{{"dns", corev1.ProtocolUDP}, {"dns-tcp", corev1.ProtocolTCP}} {
		spec.WithPorts(coreapply.ServicePort().WithName(port.name).WithProtocol(port.protocol).WithPort(53).WithTargetPort(intstr.FromInt32(wire.DNSPort)))
		slice.WithPorts(discoveryapply.EndpointPort().WithName(port.name).WithProtocol(port.protocol).WithPort(wire.DNSPort))
	}
	service := coreapply.Service(dnsService, metav1.NamespaceSystem).WithSpec(spec).WithLabels(ours()).
		WithLabels(map[string]string{"k8s-app": "kube-dns", "kubernetes.io/name": "CoreDNS", "kubernetes.io/cluster-service": "true"})
	if _, err := o.client.CoreV1().Services(metav1.NamespaceSystem).Apply(ctx, service, apply); err != nil {
		return fmt.Errorf("making the kube-dns Service: %w", err)
	}
	_, err := o.client.DiscoveryV1().EndpointSlices(metav1.NamespaceSystem).Apply(ctx, slice, apply)
	return err
}

// removeStaleDNS deletes our Service once DNS is disabled or has a new
// address. A user's own kube-dns stays.
func (o *Objects) removeStaleDNS(ctx context.Context, enabled bool) error {
	services := o.client.CoreV1().Services(metav1.NamespaceSystem)
	service, err := services.Get(ctx, dnsService, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	if service.Labels[managedByLabel] != manager || enabled && service.Spec.ClusterIP == o.cluster.DNS.String() {
		return nil
	}
	err = o.client.DiscoveryV1().EndpointSlices(metav1.NamespaceSystem).Delete(ctx, dnsSlice, metav1.DeleteOptions{})
	if err := ignoreNotFound(err); err != nil {
		return err
	}
	return services.Delete(ctx, dnsService, metav1.DeleteOptions{})
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
