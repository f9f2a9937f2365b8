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
	// unplugged is set while the link has no carrier.
	unplugged bool
}

// Past is what a node has used so far.
type Past struct {
	IPs []netip.Addr
	// Link is the uplink that it started with, and returns to after a failure.
	Link string
	// failBack gives up an address that works, for one on Link.
	failBack bool
}

const noDefaultRoute = 1 << 40

// NodeIPs picks the node's addresses: IPv4, then IPv6 if dualStack. What it has
// used stays while it works, so that a second uplink coming up disturbs nothing.
func NodeIPs(node config.Node, dualStack bool, past Past) ([]netip.Addr, error) {
	addresses, err := hostAddresses()
	if err != nil {
		return nil, err
	}
	return chooseIPs(addresses, node, dualStack, past)
}

func chooseIPs(addresses []address, node config.Node, dualStack bool, past Past) ([]netip.Addr, error) {
	var ips []netip.Addr
	for _, ip := range FallbackIPs(dualStack) {
		sameFamily := func(other netip.Addr) bool { return other.Is4() == ip.Is4() }
		if i := slices.IndexFunc(node.IPs, sameFamily); i >= 0 {
			ip = node.IPs[i]
			if !slices.ContainsFunc(addresses, func(a address) bool { return a.ip == ip }) {
				return nil, health.Problemf("add the address to an interface, or leave out --node-ip", "this machine does not have the address %s", ip)
			}
		} else if best, ok := bestAddress(addresses, node.Interface, sameFamily, past); ok {
			ip = best.ip
		} else if node.Interface != "" && ip.Is4() {
			return nil, health.Problemf("give it one, or correct --flannel-iface", "there is no interface %q with an IPv4 address", node.Interface)
		}
		ips = append(ips, ip)
	}
	return ips, nil
}

// bestAddress picks from the named link, or else from the links that lead somewhere.
func bestAddress(addresses []address, link string, family func(netip.Addr) bool, past Past) (address, bool) {
	usable := slices.DeleteFunc(slices.Clone(addresses), func(a address) bool {
		if link != "" {
			return a.link != link || !family(a.ip)
		}
		return !family(a.ip) || a.rank == noDefaultRoute && localOnly(a.link)
	})
	if len(usable) == 0 {
		return address{}, false
	}
	// A cable that is out is a reason to move only if there is another way out.
	leadsOut := func(a address) bool { return !a.unplugged && a.rank != noDefaultRoute }
	wayOut := slices.ContainsFunc(usable, leadsOut)
	if wayOut {
		usable = slices.DeleteFunc(usable, func(a address) bool { return a.unplugged })
	}
	inUse := func(a address) bool { return slices.Contains(past.IPs, a.ip) }
	firstWorks := slices.ContainsFunc(usable, func(a address) bool { return a.link == past.Link && !a.unplugged && leadsOut(a) == wayOut })
	if firstWorks && (past.failBack || !slices.ContainsFunc(usable, inUse)) {
		usable = slices.DeleteFunc(usable, func(a address) bool { return a.link != past.Link })
	}
	if i := slices.IndexFunc(usable, inUse); i >= 0 {
		return usable[i], true
	}
	return slices.MinFunc(usable, byRank), true
}

func byRank(a, b address) int { return cmp.Compare(a.rank, b.rank) }

// MainLink names the link of the best IPv4 default route, plugged in or not, if there is one.
func MainLink() string {
	addresses, _ := hostAddresses() // NodeIPs reports a failure
	addresses = slices.DeleteFunc(addresses, func(a address) bool { return !a.ip.Is4() || a.rank == noDefaultRoute })
	if len(addresses) == 0 {
		return ""
	}
	return slices.MinFunc(addresses, byRank).link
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
		found := address{ip: ip, link: links[i].Attrs().Name, rank: noDefaultRoute, unplugged: links[i].Attrs().RawFlags&unix.IFF_LOWER_UP == 0}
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
