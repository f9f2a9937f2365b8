package routes

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
	api "sigs.k8s.io/gateway-api/apis/v1"
)

// poolAnnotation, on a GatewayClass, lists the addresses and ranges from which
// each of its Gateways gets an address of its own.
const poolAnnotation = "skerry.internal/addresses"

// class is one of our GatewayClasses.
type class struct {
	pool    []netip.Prefix
	refusal *fault
}

func readClass(given *api.GatewayClass) (c class) {
	if given.Spec.ParametersRef != nil {
		return class{refusal: faultf(api.GatewayClassReasonInvalidParameters, "Skerry takes no parameters")}
	}
	list, pooled := given.Annotations[poolAnnotation]
	if !pooled {
		return c
	}
	for text := range strings.SplitSeq(list, ",") {
		text = strings.TrimSpace(text)
		prefix, _ := netip.ParsePrefix(text) // if it fails, it has no address
		if ip, err := netip.ParseAddr(text); err == nil && ip.Zone() == "" {
			prefix = netip.PrefixFrom(ip, ip.BitLen())
		}
		if first := prefix.Masked().Addr(); !first.IsGlobalUnicast() || first.Is4In6() {
			return class{refusal: faultf(api.GatewayClassReasonInvalidParameters, "%s must list addresses or ranges, such as 192.0.2.64/28, but has %.60q", poolAnnotation, text)}
		}
		c.pool = append(c.pool, prefix.Masked())
	}
	return c
}

// assignAddresses gives each Gateway of a class with a pool one of its
// addresses. One that has an address keeps it, whoever else asks for it.
func (g *gatewayBuilder) assignAddresses(classes map[api.ObjectName]class) map[*api.Gateway]netip.Addr {
	assigned, taken := map[*api.Gateway]netip.Addr{}, map[netip.Addr]bool{}
	for _, ip := range g.nodeAddresses {
		taken[ip] = true
	}
	offer := func(gateway *api.Gateway, ip netip.Addr) {
		asked := askedAddress(gateway)
		inPool := slices.ContainsFunc(classes[gateway.Spec.GatewayClassName].pool, func(p netip.Prefix) bool { return p.Contains(ip) })
		if inPool && !taken[ip] && !assigned[gateway].IsValid() && (asked == "" || parseAddress(asked) == ip) {
			assigned[gateway], taken[ip] = ip, true
		}
	}
	for _, gateway := range g.gateways {
		for _, held := range gateway.Status.Addresses {
			offer(gateway, parseAddress(held.Value))
		}
	}
	for _, gateway := range g.gateways {
		offer(gateway, parseAddress(askedAddress(gateway)))
	}
	for _, gateway := range g.gateways {
		for _, prefix := range classes[gateway.Spec.GatewayClassName].pool {
			for ip := prefix.Addr(); askedAddress(gateway) == "" && !assigned[gateway].IsValid() && prefix.Contains(ip); ip = ip.Next() {
				offer(gateway, ip)
			}
		}
	}
	return assigned
}

func askedAddress(gateway *api.Gateway) string {
	if len(gateway.Spec.Addresses) == 0 {
		return ""
	}
	return gateway.Spec.Addresses[0].Value
}

// parseAddress gives the zero address, which no pool has, for any other text.
func parseAddress(text string) netip.Addr {
	ip, _ := netip.ParseAddr(text)
	return ip
}

// checkAddresses says why a Gateway's request for addresses is refused.
func (c class) checkAddresses(asked []api.GatewaySpecAddress) *fault {
	switch {
	case len(asked) == 0:
		return nil
	case c.pool == nil:
		return faultf(api.GatewayReasonUnsupportedAddress, "A Gateway answers on the nodes' addresses, unless its class has the annotation %s", poolAnnotation)
	case len(asked) > 1 || ptr.Deref(asked[0].Type, api.IPAddressType) != api.IPAddressType:
		return faultf(api.GatewayReasonUnsupportedAddress, "A Gateway can ask for one IP address")
	}
	return nil
}

// unassigned says why a Gateway has got no address from its class's pool.
func unassigned(gateway *api.Gateway) *fault {
	if asked := askedAddress(gateway); asked != "" {
		return faultf(api.GatewayReasonAddressNotUsable, "%s is not a free address in its class's %s", asked, poolAnnotation)
	}
	return faultf(api.GatewayReasonAddressNotAssigned, "No address in its class's %s is free", poolAnnotation)
}
