package netplugin

import (
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"

	"skerry/internal/atomicfile"
	"skerry/internal/paths"
	"skerry/netplugin/internal/firewall"
	"skerry/netplugin/internal/nl"
)

const (
	podBridge  = firewall.PodBridge
	cniNetwork = "skerry"
	cniVersion = "1.0.0"
	cniFile    = "10-skerry.conflist"
)

// CNIPlugins names the payload's programs that the CNI config uses.
func CNIPlugins() []string { return []string{"bridge", "skerry-ipam", "portmap"} }

func (o Options) writeCNIConfig(subnets []netip.Prefix, mtu int) error {
	type object = map[string]any
	text, err := json.MarshalIndent(object{
		"cniVersion": cniVersion,
		"name":       cniNetwork,
		"plugins": []object{{
			"type": "bridge", "bridge": podBridge, "mtu": mtu,
			"isDefaultGateway": true, "hairpinMode": true,
			"ipam": object{"type": "skerry-ipam", "file": o.LeaseFile, "runDir": paths.CNIState, "subnets": subnets},
		}, {
			"type": "portmap", "backend": o.PacketFilter,
			"capabilities": object{"portMappings": true},
		}},
	}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(o.CNIConfigDir, cniFile), text, 0o644)
}

// repairBridge puts the pods' bridge back up with its addresses and routes. It
// reports whether the pods must start again instead: they have lost their
// bridge, or have addresses from subnets that the node no longer has.
func repairBridge(subnets []netip.Prefix, existed bool) (exists, restartPods bool, err error) {
	bridge, missing := netlink.LinkByName(podBridge)
	if missing != nil {
		return false, existed, nil
	}
	gateways, err := nl.Addresses(bridge)
	if err != nil || slices.ContainsFunc(gateways, func(g netip.Prefix) bool { return !slices.Contains(subnets, g.Masked()) }) {
		return err != nil, err == nil, err
	}
	if !existed { // the CNI plugin may be setting it up just now
		return true, false, nil
	}
	routes, err := nl.Routes()
	if err != nil {
		return true, false, err
	}
	var errs []error
	up := bridge.Attrs().Flags&net.FlagUp != 0
	if !up {
		errs = append(errs, netlink.LinkSetUp(bridge))
	}
	for _, subnet := range subnets {
		if gateway := netip.PrefixFrom(subnet.Addr().Next(), subnet.Bits()); !slices.Contains(gateways, gateway) {
			errs = append(errs, netlink.AddrReplace(bridge, &netlink.Addr{IPNet: nl.IPNet(gateway)}))
		} else if up && !slices.ContainsFunc(routes, func(r netlink.Route) bool { return nl.Prefix(r.Dst) == subnet }) {
			// The kernel adds this route only as the link or the address comes up.
			errs = append(errs, netlink.RouteReplace(&netlink.Route{LinkIndex: bridge.Attrs().Index, Dst: nl.IPNet(subnet), Scope: netlink.SCOPE_LINK}))
		}
	}
	return true, false, errors.Join(errs...)
}
