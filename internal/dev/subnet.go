package dev

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"skerry/internal/health"
)

// freeSubnet picks a /24 from a private block that few networks use. Routes
// much wider than the block, such as a VPN's, do not count as taking it.
func freeSubnet(taken []netip.Prefix) (netip.Prefix, error) {
	for _, block := range [][2]byte{{10, 213}, {172, 29}} {
		for third := range 256 {
			subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{block[0], block[1], byte(third), 0}), 24)
			if !slices.ContainsFunc(taken, func(p netip.Prefix) bool { return p.Bits() >= 16 && p.Overlaps(subnet) }) {
				return subnet, nil
			}
		}
	}
	return netip.Prefix{}, health.Problemf("remove the machine's routes to a /24 in one of them",
		"10.213.0.0/16 and 172.29.0.0/16 are both in use")
}

func gateway(subnet netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(subnet.Addr().Next(), subnet.Bits())
}

func hostAddress(subnet netip.Prefix, index int) netip.Prefix {
	address := subnet.Addr().As4()
	address[3] = byte(2 + index)
	return netip.PrefixFrom(netip.AddrFrom4(address), subnet.Bits())
}

// subnetsInUse lists the machine's routes and the other clusters' networks.
func (c *Cluster) subnetsInUse() ([]netip.Prefix, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	if err != nil {
		return nil, err
	}
	var taken []netip.Prefix
	for _, route := range routes {
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil {
			taken = append(taken, prefix)
		}
	}
	for _, other := range c.all() {
		if s, err := other.state(); err == nil {
			taken = append(taken, s.Subnet)
		}
	}
	return taken, nil
}
