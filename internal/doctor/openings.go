package doctor

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"skerry/internal/config"
	"skerry/internal/gossip"
	"skerry/internal/wire"
)

// traffic is a kind of packet that a firewall can let through.
type traffic int

const (
	inputToPort traffic = iota // to a port of the host
	inputFrom                  // from a range to the host
	forwardFrom                // from a range through the host
	forwardTo                  // to a range through the host
)

// opening is traffic that the cluster needs, or that a firewall's rule accepts.
type opening struct {
	traffic     traffic
	cidr        netip.Prefix
	protocol    string // of inputToPort: tcp or udp
	first, last uint16 // the ports of inputToPort
}

// source is what a command has in place of the other nodes' addresses, which
// only the user knows. It is empty for a port that is open to all.
func (o opening) source() string {
	switch {
	case o.traffic != inputToPort || !o.cidr.IsValid():
		return ""
	case o.cidr.Addr().Is6():
		return nodesPlaceholder + "6"
	default:
		return nodesPlaceholder
	}
}

const nodesPlaceholder = "NODES"

func (o opening) forwarded() bool { return o.traffic == forwardFrom || o.traffic == forwardTo }

func (o opening) covers(need opening) bool {
	if o.traffic == inputFrom && need.source() != "" {
		return o.cidr.Overlaps(need.cidr)
	}
	if o.traffic != need.traffic {
		return false
	}
	if o.traffic == inputToPort {
		return o.protocol == need.protocol && o.first <= need.first && need.last <= o.last
	}
	return contains(o.cidr, need.cidr)
}

// neededOpenings lists what a node needs even when it is alone.
func neededOpenings(s *config.Settings, role config.Role) []opening {
	var needs []opening
	if role == config.RoleServer {
		needs = append(needs, opening{traffic: inputToPort, protocol: "tcp", first: s.Server.Port, last: s.Server.Port})
	}
	if s.Server.DisableAgent {
		return needs
	}
	for _, cidr := range s.Cluster.PodCIDRs {
		needs = append(needs, opening{traffic: inputFrom, cidr: cidr}, opening{traffic: forwardFrom, cidr: cidr}, opening{traffic: forwardTo, cidr: cidr})
	}
	// The host's own calls to a Service can have a source in this range.
	for _, cidr := range s.Cluster.ServiceCIDRs {
		needs = append(needs, opening{traffic: inputFrom, cidr: cidr})
	}
	return needs
}

// peerOpenings lists the ports that other nodes use, each with the uplink's
// subnet. Their commands carry a source, because VXLAN has no authentication.
func peerOpenings(s *config.Settings, role config.Role, networks []network) []opening {
	var needs []opening
	add := func(ipv6 bool, protocol string, port uint16) {
		if lan, ok := uplinkSubnet(networks, ipv6); ok {
			needs = append(needs, opening{traffic: inputToPort, cidr: lan, protocol: protocol, first: port, last: port})
		}
	}
	for _, cidr := range s.Cluster.PodCIDRs {
		if p, ok := overlayPort(s.Cluster.FlannelBackend, cidr); ok && !s.Server.DisableAgent {
			add(cidr.Addr().Is6(), p.network, p.number)
		}
	}
	add(false, "tcp", gossip.Port)
	add(false, "udp", gossip.Port)
	add(false, "tcp", wire.PeerPort)
	if usesRaft(s, role) {
		add(false, "tcp", wire.EtcdClientPort)
		add(false, "tcp", wire.EtcdPeerPort)
	}
	return needs
}

// commandsFor returns a command, once, for each need that no rule covers. An
// empty command marks a need that this firewall does not block.
func commandsFor(needs, rules []opening, command func(opening) string) []string {
	var commands []string
	for _, need := range needs {
		covered := slices.ContainsFunc(rules, func(rule opening) bool { return rule.covers(need) })
		if c := command(need); !covered && c != "" && !slices.Contains(commands, c) {
			commands = append(commands, c)
		}
	}
	return commands
}

// items splits a list as firewalls print it: "{ 22, 6000-7000 }" or "22,6000:7000".
func items(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune("{}, ", r) })
}

func parseRanges(kind traffic, list string) []opening {
	var openings []opening
	for _, item := range items(list) {
		if cidr, err := netip.ParsePrefix(item); err == nil {
			openings = append(openings, opening{traffic: kind, cidr: cidr})
		} else if ip, err := netip.ParseAddr(item); err == nil {
			openings = append(openings, opening{traffic: kind, cidr: netip.PrefixFrom(ip, ip.BitLen())})
		}
	}
	return openings
}

func parsePorts(protocol, list string) []opening {
	var openings []opening
	for _, item := range items(list) {
		low, high, isRange := strings.Cut(strings.Replace(item, ":", "-", 1), "-")
		if !isRange {
			high = low
		}
		first, firstErr := strconv.ParseUint(low, 10, 16)
		last, lastErr := strconv.ParseUint(high, 10, 16)
		if firstErr == nil && lastErr == nil {
			openings = append(openings, opening{traffic: inputToPort, protocol: protocol, first: uint16(first), last: uint16(last)})
		}
	}
	return openings
}

// addressTraffic is what a rule accepts when it matches on an address alone.
func addressTraffic(forward, source bool) (kind traffic, relevant bool) {
	switch {
	case forward && source:
		return forwardFrom, true
	case forward:
		return forwardTo, true
	default:
		return inputFrom, source
	}
}
