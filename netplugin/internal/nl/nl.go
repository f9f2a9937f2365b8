// Package nl adds the netlink helpers that the pod network's parts share.
package nl

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Dump repeats a listing that the kernel interrupted with a change.
func Dump[T any](list func() (T, error)) (result T, err error) {
	for range 5 {
		if result, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}

// Routes lists the main table's routes.
func Routes() ([]netlink.Route, error) {
	return Dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_ALL) })
}

// Addresses lists a link's addresses, other than link-local ones.
func Addresses(link netlink.Link) ([]netip.Prefix, error) {
	all, err := Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	var prefixes []netip.Prefix
	for _, a := range all {
		if p := Prefix(a.IPNet); !p.Addr().IsLinkLocalUnicast() {
			prefixes = append(prefixes, p)
		}
	}
	return prefixes, err
}

// Prefix converts n. For nil it returns a prefix that is not valid.
func Prefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	ip, _ := netip.AddrFromSlice(n.IP)
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(ip.Unmap(), bits)
}

// IPNet converts p.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// DeleteLinks deletes those of the named links that exist.
func DeleteLinks(names ...string) error {
	var errs []error
	for _, name := range names {
		if link, err := netlink.LinkByName(name); err == nil {
			errs = append(errs, netlink.LinkDel(link))
		}
	}
	return errors.Join(errs...)
}

// Watch calls changed whenever an address or IPv4 route may have changed, which
// also covers links that go down, until ctx ends.
func Watch(ctx context.Context, changed func()) error {
	fd, err := subscribe(unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	context.AfterFunc(ctx, func() { socket.Close() })
	go func() {
		// The messages' content does not matter, nor does it if some were lost.
		for discard := make([]byte, 1); ; changed() {
			if _, err := socket.Read(discard); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
		}
	}()
	return nil
}
