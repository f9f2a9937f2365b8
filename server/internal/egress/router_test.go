package egress

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"skerry/internal/wire"
)

func TestRouterLocatesNodes(t *testing.T) {
	r := &Router{BySubnet: true}
	r.Watch(informers.NewSharedInformerFactory(nil, 0))
	for name, subnet := range map[string]string{"a": "10.42.0.0/24", "b": "10.42.1.0/24"} {
		if err := r.nodes.Add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{PodCIDRs: []string{subnet}}}); err != nil {
			t.Fatal(err)
		}
	}
	for ip, want := range map[netip.Addr]string{
		wire.TunnelAddress("a"): "a", wire.TunnelAddress("b"): "b", wire.TunnelAddress("gone"): "",
		netip.MustParseAddr("10.42.1.7"): "b", netip.MustParseAddr("10.42.2.7"): "",
	} {
		if got := r.locate(ip); got != want {
			t.Errorf("%v is on %q, not %q", ip, want, got)
		}
	}
}
