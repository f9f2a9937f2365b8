package netplugin

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/wire"
	"skerry/netplugin/internal/nl"
)

// hostLink holds the node's own addresses and its route to Services. It is a
// bridge with no ports, because small kernels lack dummy links.
const hostLink = "skerry0"

// PrepareHost sets up what the node needs whichever CNI it runs: forwarding,
// its DNS and fallback addresses, and a route to Services, so that none of
// them depends on a default route. It changes only what is wrong.
func PrepareHost(cluster config.Cluster, nodeIPs []netip.Addr) error {
	if err := keepRouterAdvertisements(nodeIPs); err != nil {
		return err
	}
	if err := enableForwarding(len(cluster.PodCIDRs) > 1); err != nil {
		return err
	}
	link, err := ensureHostLink()
	if err != nil {
		return fmt.Errorf("making the link %s: %w", hostLink, err)
	}
	wanted := slices.DeleteFunc(slices.Clone(nodeIPs), func(ip netip.Addr) bool { return !IsFallback(ip) })
	if err := ensureAddresses(link, append(wanted, netip.MustParseAddr(wire.DNSAddress))); err != nil {
		return fmt.Errorf("setting the addresses of %s: %w", hostLink, err)
	}
	routes, err := nl.Routes()
	if err != nil {
		return err
	}
	for _, cidr := range cluster.ServiceCIDRs {
		if slices.ContainsFunc(routes, func(r netlink.Route) bool { return nl.Prefix(r.Dst) == cidr }) {
			continue
		}
		if err := netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: nl.IPNet(cidr), Scope: netlink.SCOPE_LINK}); err != nil {
			return fmt.Errorf("routing %s: %w", cidr, err)
		}
	}
	return nil
}

func ensureHostLink() (netlink.Link, error) {
	link, err := netlink.LinkByName(hostLink)
	if err != nil {
		link = &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: hostLink, TxQLen: -1}}
		if err := netlink.LinkAdd(link); err != nil {
			return nil, err
		}
	}
	if link.Attrs().Flags&net.FlagUp == 0 {
		return link, netlink.LinkSetUp(link)
	}
	return link, nil
}

func ensureAddresses(link netlink.Link, wanted []netip.Addr) error {
	present, err := nl.Addresses(link)
	if err != nil {
		return err
	}
	for _, ip := range wanted {
		if p := netip.PrefixFrom(ip, ip.BitLen()); !slices.Contains(present, p) {
			if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: nl.IPNet(p), Flags: unix.IFA_F_NODAD}); err != nil {
				return err
			}
		}
	}
	for _, p := range present {
		if !slices.Contains(wanted, p.Addr()) {
			if err := netlink.AddrDel(link, &netlink.Addr{IPNet: nl.IPNet(p)}); err != nil {
				return err
			}
		}
	}
	return nil
}

// keepRouterAdvertisements saves the uplink's IPv6 address and default route:
// once a host forwards, it ignores its routers unless accept_ra is 2.
func keepRouterAdvertisements(nodeIPs []netip.Addr) error {
	if len(nodeIPs) < 2 || IsFallback(nodeIPs[1]) {
		return nil
	}
	addresses, err := hostAddresses()
	for _, a := range addresses {
		if a.ip != nodeIPs[1] {
			continue
		}
		path := "/proc/sys/net/ipv6/conf/" + a.link + "/accept_ra"
		if value, _ := os.ReadFile(path); strings.TrimSpace(string(value)) == "1" {
			return os.WriteFile(path, []byte("2"), 0)
		}
	}
	return err
}

func enableForwarding(dualStack bool) error {
	// Replies between pods on one bridge must pass netfilter to undo a Service's NAT.
	names := []string{"ipv4/ip_forward", "bridge/bridge-nf-call-iptables"}
	if dualStack {
		names = append(names, "ipv6/conf/all/forwarding", "bridge/bridge-nf-call-ip6tables")
	}
	for _, name := range names {
		path := "/proc/sys/net/" + name
		if value, _ := os.ReadFile(path); strings.TrimSpace(string(value)) == "1" {
			continue
		}
		if err := os.WriteFile(path, []byte("1"), 0); err != nil {
			return health.Problemf("run `skerry doctor` to see which kernel feature is missing", "cannot turn on %s: %w", path, err)
		}
	}
	return nil
}
