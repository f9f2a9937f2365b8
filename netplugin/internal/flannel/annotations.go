package flannel

import (
	"cmp"
	"encoding/json"
	"net/netip"

	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/lease"
	corev1 "k8s.io/api/core/v1"

	"skerry/netplugin/internal/nl"
)

// A node tells the others how to reach its pods with flannel's usual annotations.
const (
	prefix        = "flannel.alpha.coreos.com/"
	backendType   = prefix + "backend-type"
	backendData   = prefix + "backend-data"
	backendV6Data = prefix + "backend-v6-data"
	publicIP      = prefix + "public-ip"
	publicIPv6    = prefix + "public-ipv6"
	// Administrators set these for a node behind NAT.
	overwriteSuffix = "-overwrite"
)

func annotate(attrs lease.LeaseAttrs) map[string]string {
	annotations := map[string]string{
		backendType: attrs.BackendType,
		backendData: string(attrs.BackendData),
		publicIP:    attrs.PublicIP.String(),
	}
	if attrs.PublicIPv6 != nil {
		annotations[backendV6Data], annotations[publicIPv6] = string(attrs.BackendV6Data), attrs.PublicIPv6.String()
	}
	return annotations
}

// Subnets returns a node's pod subnets, if it has one inside each of podCIDRs.
// A node that claimed any other could draw foreign traffic to itself.
func Subnets(node *corev1.Node, podCIDRs []netip.Prefix) ([]netip.Prefix, bool) {
	if len(node.Spec.PodCIDRs) != len(podCIDRs) {
		return nil, false
	}
	var subnets []netip.Prefix
	for i, text := range node.Spec.PodCIDRs {
		subnet, err := netip.ParsePrefix(text)
		if err != nil || !within(subnet, podCIDRs[i]) {
			return nil, false
		}
		subnets = append(subnets, subnet.Masked())
	}
	return subnets, true
}

func within(subnet, cidr netip.Prefix) bool {
	return subnet.Bits() >= cidr.Bits() && cidr.Contains(subnet.Addr())
}

func newLease(subnets []netip.Prefix, attrs lease.LeaseAttrs) lease.Lease {
	l := lease.Lease{EnableIPv4: true, Subnet: ip.FromIPNet(nl.IPNet(subnets[0])), Attrs: attrs}
	if len(subnets) > 1 {
		l.EnableIPv6, l.IPv6Subnet = true, ip.FromIP6Net(nl.IPNet(subnets[1]))
	}
	return l
}

// readAttrs reads what a node has published, if that is complete.
func readAttrs(node *corev1.Node, dualStack bool) (lease.LeaseAttrs, bool) {
	address := func(key string) netip.Addr {
		parsed, _ := netip.ParseAddr(cmp.Or(node.Annotations[key+overwriteSuffix], node.Annotations[key]))
		return parsed
	}
	v4, v6 := address(publicIP), address(publicIPv6)
	if !v4.Is4() || dualStack && (!v6.Is6() || v6.Is4In6()) {
		return lease.LeaseAttrs{}, false
	}
	attrs := lease.LeaseAttrs{
		BackendType: node.Annotations[backendType],
		BackendData: json.RawMessage(node.Annotations[backendData]),
		PublicIP:    ip.FromIP(v4.AsSlice()),
	}
	if dualStack {
		attrs.BackendV6Data, attrs.PublicIPv6 = json.RawMessage(node.Annotations[backendV6Data]), ip.FromIP6(v6.AsSlice())
	}
	return attrs, true
}

// storedMAC reads the address of a VXLAN device from its annotation.
func storedMAC(annotation string) string {
	var data struct{ VtepMAC string }
	_ = json.Unmarshal([]byte(annotation), &data) // with none, flannel makes one
	return data.VtepMAC
}
