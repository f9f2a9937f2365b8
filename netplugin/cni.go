package netplugin

import (
	"encoding/json"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"

	"skerry/internal/atomicfile"
	"skerry/internal/paths"
	"skerry/netplugin/internal/nl"
)

const (
	podBridge = "cni0"
	cniFile   = "10-skerry.conflist"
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
		"cniVersion": "1.0.0",
		"name":       "skerry",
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

// renumbered reports whether pods have addresses from subnets that the node
// no longer has, as after its Node was deleted.
func renumbered(subnets []netip.Prefix) bool {
	bridge, err := netlink.LinkByName(podBridge)
	if err != nil {
		return false
	}
	gateways, _ := nl.Addresses(bridge)
	return slices.ContainsFunc(gateways, func(g netip.Prefix) bool { return !slices.Contains(subnets, g.Masked()) })
}
