package netplugin

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/netplugin/internal/nl"
)

// A node's address can be neither loopback nor link-local. A host with no
// other gets one of these, from the ranges reserved for documentation.
const (
	fallbackIPv4 = "203.0.113.1"
	fallbackIPv6 = "2001:db8:5e::1"
)

// IsFallback reports whether ip stands in for a missing uplink.
func IsFallback(ip netip.Addr) bool {
	return ip.String() == fallbackIPv4 || ip.String() == fallbackIPv6
}

// FallbackIPs returns the addresses of a node with no uplink.
func FallbackIPs(dualStack bool) []netip.Addr {
	ips := []netip.Addr{netip.MustParseAddr(fallbackIPv4)}
	if dualStack {
		ips = append(ips, netip.MustParseAddr(fallbackIPv6))
	}
	return ips
}

// address is one that a node could go by.
type address struct {
	ip   netip.Addr
	link string
	// rank orders addresses, lowest first: the metric of the link's default route.
	rank int64
}

const noDefaultRoute = 1 << 40

// NodeIPs picks the node's addresses: IPv4, then IPv6 if dualStack. An address
// in current stays while the host has it, so that a second uplink coming up
// disturbs nothing.
func NodeIPs(node config.Node, dualStack bool, current []netip.Addr) ([]netip.Addr, error) {
	addresses, err := hostAddresses()
	if err != nil {
		return nil, err
	}
	return chooseIPs(addresses, node, dualStack, current)
}

func chooseIPs(addresses []address, node config.Node, dualStack bool, current []netip.Addr) ([]netip.Addr, error) {
	var ips []netip.Addr
	for _, ip := range FallbackIPs(dualStack) {
		sameFamily := func(other netip.Addr) bool { return other.Is4() == ip.Is4() }
		if i := slices.IndexFunc(node.IPs, sameFamily); i >= 0 {
			ip = node.IPs[i]
			if !slices.ContainsFunc(addresses, func(a address) bool { return a.ip == ip }) {
				return nil, health.Problemf("add the address to an interface, or leave out --node-ip", "this machine does not have the address %s", ip)
			}
		} else if best, ok := bestAddress(addresses, node.Interface, sameFamily, current); ok {
			ip = best.ip
		} else if node.Interface != "" && ip.Is4() {
			return nil, health.Problemf("give it one, or correct --flannel-iface", "there is no interface %q with an IPv4 address", node.Interface)
		}
		ips = append(ips, ip)
	}
	return ips, nil
}

// bestAddress picks from the named link, or else from the links that lead somewhere.
func bestAddress(addresses []address, link string, family func(netip.Addr) bool, current []netip.Addr) (address, bool) {
	usable := slices.DeleteFunc(slices.Clone(addresses), func(a address) bool {
		if link != "" {
			return a.link != link || !family(a.ip)
		}
		return !family(a.ip) || a.rank == noDefaultRoute && localOnly(a.link)
	})
	if len(usable) == 0 {
		return address{}, false
	}
	if i := slices.IndexFunc(usable, func(a address) bool { return slices.Contains(current, a.ip) }); i >= 0 {
		return usable[i], true
	}
	return slices.MinFunc(usable, func(a, b address) int { return cmp.Compare(a.rank, b.rank) }), true
}

// localOnly reports whether a link is one that container and VM tools make.
func localOnly(link string) bool {
	prefixes := []string{hostLink, "cni", "flannel", "docker", "br-", "virbr", "podman", "lxcbr", "lxdbr", "cali", "cilium", "tunl", "vxlan.", "kube-"}
	return link == "lo" || slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(link, p) })
}

func hostAddresses() ([]address, error) {
	links, err1 := nl.Dump(netlink.LinkList)
	all, err2 := nl.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	routes, err3 := nl.Routes()
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	var addresses []address
	for _, a := range all {
		ip := nl.Prefix(a.IPNet).Addr()
		i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Index == a.LinkIndex })
		temporary := ip.Is6() && a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_DADFAILED) != 0
		if i < 0 || links[i].Attrs().Flags&net.FlagUp == 0 || !ip.IsGlobalUnicast() || temporary {
			continue
		}
		found := address{ip: ip, link: links[i].Attrs().Name, rank: noDefaultRoute}
		for _, r := range routes {
			if to := nl.Prefix(r.Dst); to.Bits() == 0 && to.Addr().Is4() == ip.Is4() && leavesBy(r, a.LinkIndex) {
				found.rank = min(found.rank, int64(r.Priority))
			}
		}
		addresses = append(addresses, found)
	}
	return addresses, nil
}

func leavesBy(r netlink.Route, link int) bool {
	return r.LinkIndex == link || slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool { return hop.LinkIndex == link })
}
