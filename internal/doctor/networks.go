package doctor

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"skerry/internal/config"
)

// network is a range of addresses that the host already reaches.
type network struct {
	prefix  netip.Prefix
	link    string
	subnet  bool // of an address on the link; otherwise a route
	gateway bool // a route through another machine
	uplink  bool // the link is hardware or has a default route
}

func checkNetworks(cluster config.Cluster) []Check {
	if len(cluster.PodCIDRs) == 0 {
		return passed("the cluster's ranges are checked once this node has joined")
	}
	networks, err := hostNetworks()
	if err != nil {
		return warned("cannot list the host's networks: "+err.Error(), "compare `ip route` with --cluster-cidr and --service-cidr yourself")
	}
	return judgeNetworks(networks, cluster)
}

func judgeNetworks(networks []network, cluster config.Cluster) []Check {
	var findings []Check
	judge := func(kind, flag string, cidr netip.Prefix, expected func(network, netip.Prefix) bool) {
		fix := "choose an unused range with " + flag + " before the cluster's first start, or renumber that network"
		var finding []Check
		for _, n := range networks {
			if !n.prefix.Overlaps(cidr) || n.isOurs() || n.isDefault() || expected(n, cidr) {
				continue
			}
			if n.subnet {
				finding = failed(fmt.Sprintf("the %s range %s overlaps %s, the network of %s", kind, cidr, n.prefix, n.link), fix)
				break
			}
			finding = warned(fmt.Sprintf("the %s range %s overlaps the route to %s, so machines in both cannot be reached", kind, cidr, n.prefix), fix)
		}
		findings = append(findings, finding...)
	}
	// What the pod network puts on links that are not ours by name.
	expected := func(n network, cidr netip.Prefix) bool {
		switch {
		case !contains(cidr, n.prefix):
			return false
		case cluster.FlannelBackend == "none":
			return n.gateway || !n.uplink
		default:
			return cluster.FlannelBackend == "host-gw" && n.gateway && slices.Contains(cluster.PodCIDRs, cidr)
		}
	}
	for _, cidr := range cluster.PodCIDRs {
		judge("pod", "--cluster-cidr", cidr, expected)
	}
	for _, cidr := range cluster.ServiceCIDRs {
		judge("Service", "--service-cidr", cidr, expected)
	}
	return orPassed(findings, "no host network overlaps "+join(slices.Concat(cluster.PodCIDRs, cluster.ServiceCIDRs)))
}

// uplinkSubnet guesses where the other nodes are.
func uplinkSubnet(networks []network, ipv6 bool) (found netip.Prefix, ok bool) {
	for _, n := range networks {
		if ip := n.prefix.Addr(); n.subnet && !n.isOurs() && ip.IsGlobalUnicast() && ip.Is6() == ipv6 {
			if found, ok = n.prefix, true; n.uplink {
				break
			}
		}
	}
	return found, ok
}

func (n network) isOurs() bool {
	return slices.Contains([]string{"cni0", "skerry0", "flannel.1", "flannel-v6.1", "flannel-wg", "flannel-wg-v6", "kube-ipvs0"}, n.link)
}

// isDefault also covers the few large pieces that VPNs split the default route into.
func (n network) isDefault() bool { return !n.subnet && n.prefix.Bits() < 7 }

func contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

func hostNetworks() ([]network, error) {
	links, linkErr := netlink.LinkList()
	addrs, addrErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	routes, routeErr := netlink.RouteList(nil, netlink.FAMILY_ALL)
	for _, err := range []error{linkErr, addrErr, routeErr} {
		// A list that changed while it was read is still good enough.
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, err
		}
	}
	names, uplinks := map[int]string{}, map[int]bool{}
	for _, link := range links {
		attrs := link.Attrs()
		names[attrs.Index] = attrs.Name
		uplinks[attrs.Index] = link.Type() == "device" && attrs.Flags&net.FlagLoopback == 0
	}
	for _, route := range routes {
		if toPrefix(route.Dst).Bits() <= 0 {
			uplinks[route.LinkIndex] = true
		}
	}
	var networks []network
	for _, addr := range addrs {
		networks = append(networks, network{prefix: toPrefix(addr.IPNet), link: names[addr.LinkIndex], subnet: true, uplink: uplinks[addr.LinkIndex]})
	}
	for _, route := range routes {
		networks = append(networks, network{prefix: toPrefix(route.Dst), link: names[route.LinkIndex], gateway: route.Gw != nil, uplink: uplinks[route.LinkIndex]})
	}
	return networks, nil
}

// toPrefix returns the zero prefix, which overlaps nothing, for nil.
func toPrefix(n *net.IPNet) netip.Prefix {
	prefix, err := netip.ParsePrefix(n.String())
	if err != nil {
		return netip.Prefix{}
	}
	return prefix.Masked()
}
