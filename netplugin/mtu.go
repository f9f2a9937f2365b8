package netplugin

import (
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"skerry/netplugin/internal/nl"
)

// resizePods gives running pods a new MTU. With the old one they would go on
// asking their peers for packets that no longer arrive.
func resizePods(mtu int) error {
	bridge, missing := netlink.LinkByName(podBridge)
	if missing != nil {
		return nil //nolint:nilerr // no pod has run yet
	}
	links, err := nl.Dump(netlink.LinkList)
	errs := []error{err}
	unfit := slices.DeleteFunc(links, func(l netlink.Link) bool {
		return l.Attrs().MasterIndex != bridge.Attrs().Index || l.Attrs().MTU == mtu
	})
	if len(unfit) > 0 {
		attachments, err := libcni.NewCNIConfig(nil, nil).GetCachedAttachments("")
		errs = append(errs, err)
		for _, a := range attachments {
			if a.Network == cniNetwork {
				errs = append(errs, resizePod(a, unfit, mtu))
			}
		}
	}
	if bridge.Attrs().MTU != mtu {
		errs = append(errs, netlink.LinkSetMTU(bridge, mtu))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("giving pods the MTU %d: %w", mtu, err)
	}
	return nil
}

// resizePod sets both ends of a pod's link, if the host's is among ports.
//
//nolint:nilerr // a pod that cannot be entered is gone, or going
func resizePod(pod *libcni.NetworkAttachment, ports []netlink.Link, mtu int) error {
	ns, err := netns.GetFromPath(pod.NetNS)
	if err != nil {
		return nil
	}
	defer func() { _ = ns.Close() }()
	inPod, err := netlink.NewHandleAt(ns, unix.NETLINK_ROUTE)
	if err != nil {
		return nil
	}
	defer inPod.Close()
	link, err := inPod.LinkByName(pod.IfName)
	if err != nil {
		return nil
	}
	i := slices.IndexFunc(ports, func(port netlink.Link) bool { return port.Attrs().Index == link.Attrs().ParentIndex })
	if i < 0 {
		return nil
	}
	// The host's end last, so that what is cut short is done again.
	if err := inPod.LinkSetMTU(link, mtu); err != nil {
		return err
	}
	return netlink.LinkSetMTU(ports[i], mtu)
}
