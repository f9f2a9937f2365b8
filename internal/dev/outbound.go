package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/nshost"
)

const linkPrefix = "skerrydev"

var linkName = regexp.MustCompile(`^` + linkPrefix + `[a-z0-9]{6}$`)

// openWayOut lets the cluster's hosts reach whatever the machine can, under the
// machine's address. Doing it again repairs it.
func openWayOut(network *nshost.Network, s state) error {
	if _, err := net.InterfaceByName(s.Link); err != nil {
		if err := network.Uplink(s.Link, gateway(s.Subnet)); err != nil {
			return err
		}
	}
	borrowed, err := borrowForwarding()
	if err != nil {
		return err
	}
	// The rules come first, so that the machine is never an open router.
	if err := nft(dropTable(s) + rules(s, borrowed)); err != nil {
		return health.Problemf("install nftables, or use --offline", "give the cluster a way out: %w", err)
	}
	for _, link := range append(borrowed, net.Interface{Name: s.Link}) {
		if err := setForwarding(link.Name, true); err != nil {
			return err
		}
	}
	return openForwardChain(s)
}

func closeWayOut(s state) error {
	if link, err := netlink.LinkByName(s.Link); err == nil {
		if err := netlink.LinkDel(link); err != nil {
			return fmt.Errorf("delete link %s: %w", s.Link, err)
		}
	}
	if err := errors.Join(returnForwarding(), closeForwardChain(s)); err != nil {
		return err
	}
	if nft("list tables") != nil {
		return nil // without nftables, no table was made
	}
	return nft(dropTable(s))
}

func nft(script string) error {
	_, err := host.Output(context.Background(), "nft", script)
	return err
}

// dropTable adds the table first, since deleting a missing one is an error.
func dropTable(s state) string {
	return fmt.Sprintf("add table ip %[1]s\ndelete table ip %[1]s\n", s.Link)
}

// rules lets connections out and only their replies in. Between links that did
// not forward before, nothing passes.
func rules(s state, borrowed []net.Interface) string {
	var guard string
	if len(borrowed) > 0 {
		var indexes []string
		for _, link := range borrowed {
			indexes = append(indexes, strconv.Itoa(link.Index))
		}
		guard = fmt.Sprintf("iif { %[1]s } oif { %[1]s } drop", strings.Join(indexes, ", "))
	}
	return fmt.Sprintf(`table ip %[1]s {
	chain forward {
		type filter hook forward priority filter
		oifname "%[1]s" ct state != { established, related } drop
		%[3]s
	}
	chain postrouting {
		type nat hook postrouting priority srcnat
		ip saddr %[2]s oifname != "%[1]s" masquerade
	}
}
`, s.Link, s.Subnet, guard)
}

// Replies are forwarded only if the link that they arrive on allows it. The
// machine-wide switch stays as it is, because others, such as Docker, come to
// rely on it. Each link that we switch on has an empty file in borrowedDir,
// which like the setting is shared by all clusters and ends with a reboot.
const (
	borrowedDir = "/run/skerry-dev-forwarding"
	linkSysctls = "/proc/sys/net/ipv4/conf"
)

func forwards(link string) bool {
	value, _ := os.ReadFile(filepath.Join(linkSysctls, link, "forwarding")) // a link may be gone
	return strings.TrimSpace(string(value)) == "1"
}

func setForwarding(link string, on bool) error {
	value := "0"
	if on {
		value = "1"
	}
	err := os.WriteFile(filepath.Join(linkSysctls, link, "forwarding"), []byte(value), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// borrowForwarding records and returns the links that forward only for us.
func borrowForwarding() ([]net.Interface, error) {
	links, err := net.Interfaces()
	if err != nil || forwards("all") {
		return nil, err
	}
	var borrowed []net.Interface
	for _, link := range links {
		note := filepath.Join(borrowedDir, link.Name)
		_, unnoted := os.Stat(note)
		if link.Flags&net.FlagLoopback != 0 || isWayOut(link) || unnoted != nil && forwards(link.Name) {
			continue
		}
		if err := errors.Join(os.MkdirAll(borrowedDir, 0o755), os.WriteFile(note, nil, 0o644)); err != nil {
			return nil, err
		}
		borrowed = append(borrowed, link)
	}
	return borrowed, nil
}

// returnForwarding undoes the borrowing once no cluster has a way out.
func returnForwarding() error {
	links, err := net.Interfaces()
	if err != nil || slices.ContainsFunc(links, isWayOut) {
		return err
	}
	notes, _ := os.ReadDir(borrowedDir) // missing if nothing was borrowed
	for _, note := range notes {
		if err := setForwarding(note.Name(), forwards("all")); err != nil {
			return err
		}
	}
	return os.RemoveAll(borrowedDir)
}

func isWayOut(link net.Interface) bool { return linkName.MatchString(link.Name) }

// Docker and ufw drop in iptables' FORWARD chain, which no other table can
// overrule. Our own table still keeps new connections from coming in.
func openForwardChain(s state) error {
	chain, err := host.Output(context.Background(), "iptables", "-w", "-S", "FORWARD")
	if err != nil || chain == "-P FORWARD ACCEPT" {
		return nil // no iptables, or nothing in the way
	}
	for _, direction := range []string{"-i", "-o"} {
		if forwardRule("-C", direction, s) != nil {
			if err := forwardRule("-I", direction, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func closeForwardChain(s state) error {
	for _, direction := range []string{"-i", "-o"} {
		if forwardRule("-C", direction, s) == nil {
			if err := forwardRule("-D", direction, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func forwardRule(action, direction string, s state) error {
	_, err := host.Output(context.Background(), "iptables", "-w", action, "FORWARD", direction, s.Link, "-j", "ACCEPT")
	return err
}
