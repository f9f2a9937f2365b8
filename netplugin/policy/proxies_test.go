package policy

import (
	"net/netip"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/wire"
)

func TestTheIngressIsAPeerOnlyAsASender(t *testing.T) {
	s := state{
		namespaces: map[string]map[string]string{metav1.NamespaceSystem: {}},
		proxies:    []wire.Pod{{Namespace: metav1.NamespaceSystem, IPs: []netip.Addr{netip.MustParseAddr("192.0.2.2")}}},
	}
	anyPod := rule{peers: []networkingv1.NetworkPolicyPeer{{NamespaceSelector: &metav1.LabelSelector{}}}}
	for _, d := range directions() {
		if allowed := s.allowances(wire.Pod{}, anyPod, d); (len(allowed) > 0) != (d.kind == networkingv1.PolicyTypeIngress) {
			t.Errorf("%s allows %q", d.kind, allowed)
		}
	}
}
