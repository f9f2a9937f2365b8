package dev

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"skerry/internal/health"
)

// PortSyntax is how a Port is written.
const PortSyntax = "[ADDRESS:]HOSTPORT:[NODE:]NODEPORT[/udp]"

// Port is a port of the machine that leads to a port of a node.
type Port struct {
	Listen   netip.AddrPort `json:"listen"`
	Node     string         `json:"node"`
	NodePort uint16         `json:"nodePort"`
	Protocol string         `json:"protocol"`
}

// ParsePort reads PortSyntax. The defaults are 127.0.0.1, the server and TCP.
func ParsePort(text string) (Port, error) {
	bad := func(why string) (Port, error) {
		return Port{}, health.Problemf("write "+PortSyntax+", as in 8080:30080", "cannot publish %q: %s", text, why)
	}
	syntax := regexp.MustCompile(`^(?:(\[[0-9a-f:.]+\]|\d+\.[\d.]+|localhost):)?(\d+):(?:([a-z][-a-z0-9]*):)?(\d+)(?:/(tcp|udp))?$`)
	match := syntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return bad("it has the wrong form")
	}
	if match[1] == "" || match[1] == "localhost" {
		match[1] = "127.0.0.1"
	}
	address, err := netip.ParseAddr(strings.Trim(match[1], "[]"))
	if err != nil {
		return bad(match[1] + " is not an IP address")
	}
	var numbers []uint16
	for _, digits := range []string{match[2], match[4]} {
		number, err := strconv.ParseUint(digits, 10, 16)
		if err != nil || number == 0 {
			return bad("ports go from 1 to 65535")
		}
		numbers = append(numbers, uint16(number))
	}
	return Port{
		Listen: netip.AddrPortFrom(address.Unmap(), numbers[0]),
		Node:   cmp.Or(match[3], serverName), NodePort: numbers[1], Protocol: cmp.Or(match[5], "tcp"),
	}, nil
}

// String writes the port in PortSyntax, in full.
func (p Port) String() string {
	return fmt.Sprintf("%s:%s:%d/%s", p.Listen, p.Node, p.NodePort, p.Protocol)
}

// clashes reports whether the machine cannot listen on both.
func (p Port) clashes(q Port) bool {
	a, b := p.Listen.Addr(), q.Listen.Addr()
	return p.Protocol == q.Protocol && p.Listen.Port() == q.Listen.Port() && a.Is4() == b.Is4() &&
		(a == b || a.IsUnspecified() || b.IsUnspecified())
}
