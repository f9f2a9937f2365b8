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
	"skerry/netplugin/internal/nl"
)

const (
	podBridge  = "cni0"
	cniNetwork = "skerry"
	cniVersion = "1.0.0"
	cniFile    = "10-skerry.conflist"
)

// CNIPlugins names the payload's programs that the CNI config uses.
func CNIPlugins() []string { return []string{"bridge", "host-local", "portmap"} }

func writeCNIConfig(dir string, subnets []netip.Prefix, mtu int, packetFilter string) error {
	type object = map[string]any
	var ranges [][]object
	for _, subnet := range subnets {
		ranges = append(ranges, []object{{"subnet": subnet}})
	}
	text, err := json.MarshalIndent(object{
		"cniVersion": cniVersion,
		"name":       cniNetwork,
		"plugins": []object{{
			"type": "bridge", "bridge": podBridge, "mtu": mtu,
			"isDefaultGateway": true, "hairpinMode": true,
			// Leases are in memory, as pods are, so a power cut leaks none.
			"ipam": object{"type": "host-local", "dataDir": paths.CNIState, "ranges": ranges},
		}, {
			"type": "portmap", "backend": packetFilter,
			"capabilities": object{"portMappings": true},
		}},
	}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, cniFile), text, 0o644)
}

// repairBridge puts the pods' bridge back up with its addresses. It reports
// whether the pods must start again instead: they have lost their bridge, or
// have addresses from subnets that the node no longer has.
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
	var errs []error
	if bridge.Attrs().Flags&net.FlagUp == 0 {
		errs = append(errs, netlink.LinkSetUp(bridge))
	}
	for _, subnet := range subnets {
		if gateway := netip.PrefixFrom(subnet.Addr().Next(), subnet.Bits()); !slices.Contains(gateways, gateway) {
			errs = append(errs, netlink.AddrReplace(bridge, &netlink.Addr{IPNet: nl.IPNet(gateway)}))
		}
	}
	return true, false, errors.Join(errs...)
}
