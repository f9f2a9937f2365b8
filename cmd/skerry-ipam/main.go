// Skerry-ipam is the CNI plugin that gives pods their addresses. Unlike with
// host-local, a pod keeps its address across reboots, so the addresses that
// nodes have cached stay true while no server can tell them new ones.
package main

import (
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"strings"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"skerry/cmd/skerry-ipam/internal/leases"
)

type config struct {
	CNIVersion string `json:"cniVersion"`
	IPAM       struct {
		leases.Store
		// Subnets is IPv4, then IPv6 if dual-stack.
		Subnets []netip.Prefix `json:"subnets"`
	} `json:"ipam"`
}

func main() {
	funcs := skel.CNIFuncs{Add: add, Del: del, Check: func(*skel.CmdArgs) error { return nil }}
	skel.PluginMainFuncs(funcs, version.PluginSupports("1.0.0"), "Skerry's pod addresses")
}

func add(args *skel.CmdArgs) error {
	var c config
	if err := json.Unmarshal(args.StdinData, &c); err != nil || len(c.IPAM.Subnets) == 0 {
		return errors.Join(errors.New("the config has no subnets"), err)
	}
	host, err := c.IPAM.Acquire(podOf(args), args.ContainerID, 1<<min(32-c.IPAM.Subnets[0].Bits(), 16))
	if err != nil {
		return err
	}
	result := &current.Result{CNIVersion: current.ImplementedSpecVersion}
	for _, subnet := range c.IPAM.Subnets {
		ip := subnet.Addr()
		for range host {
			ip = ip.Next()
		}
		result.IPs = append(result.IPs, &current.IPConfig{
			Address: net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(subnet.Bits(), ip.BitLen())},
			Gateway: subnet.Addr().Next().AsSlice(),
		})
	}
	return types.PrintResult(result, c.CNIVersion)
}

func del(args *skel.CmdArgs) error {
	var c config
	if err := json.Unmarshal(args.StdinData, &c); err != nil {
		return err
	}
	return c.IPAM.Release(args.ContainerID)
}

func podOf(args *skel.CmdArgs) string {
	for pair := range strings.SplitSeq(args.Args, ";") {
		if uid, ok := strings.CutPrefix(pair, "K8S_POD_UID="); ok && uid != "" {
			return uid
		}
	}
	return args.ContainerID
}
