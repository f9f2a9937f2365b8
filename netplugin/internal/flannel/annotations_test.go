package flannel

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestSubnetsMustLieInsideTheCluster(t *testing.T) {
	cluster := []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")}
	for claim, want := range map[string]bool{"10.42.7.0/24": true, "10.42.0.0/15": false, "192.168.1.0/24": false, "0.0.0.0/0": false, "fd00::/64": false, "": false} {
		if _, got := Subnets(&corev1.Node{Spec: corev1.NodeSpec{PodCIDRs: []string{claim}}}, cluster); got != want {
			t.Errorf("%q: got %v", claim, got)
		}
	}
}
