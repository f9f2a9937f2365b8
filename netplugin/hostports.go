package netplugin

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
)

// restoreHostPorts runs the port-mapping plugin again for every pod with host
// ports, from what the runtime recorded. A flushed firewall has lost their
// rules, and nothing else would bring them back.
func (n *network) restoreHostPorts(ctx context.Context) error {
	cni := libcni.NewCNIConfig(nil, nil)
	attachments, err := cni.GetCachedAttachments("")
	errs := []error{err}
	for _, a := range attachments {
		mappings, _ := a.CapabilityArgs["portMappings"].([]any)
		if _, gone := os.Stat(a.NetNS); a.Network != cniNetwork || len(mappings) == 0 || gone != nil {
			continue
		}
		previous, err := cni.GetNetworkListCachedResult(
			&libcni.NetworkConfigList{Name: cniNetwork, CNIVersion: cniVersion}, &libcni.RuntimeConf{ContainerID: a.ContainerID, IfName: a.IfName})
		if err != nil {
			errs = append(errs, err)
			continue
		}
		config, _ := json.Marshal(map[string]any{ // all of it came from JSON
			"cniVersion": cniVersion, "name": cniNetwork, "type": "portmap", "backend": n.PacketFilter,
			"prevResult": previous, "runtimeConfig": map[string]any{"portMappings": mappings},
		})
		for _, command := range []string{"DEL", "ADD"} {
			args := &invoke.Args{Command: command, ContainerID: a.ContainerID, NetNS: a.NetNS, IfName: a.IfName, Path: n.CNIBinDir}
			errs = append(errs, invoke.ExecPluginWithoutResult(ctx, filepath.Join(n.CNIBinDir, "portmap"), config, args, nil))
		}
	}
	return errors.Join(errs...)
}
