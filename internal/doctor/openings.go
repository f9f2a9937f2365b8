package doctor

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"skerry/internal/config"
)

// traffic is a kind of packet that a firewall can let through.
type traffic int

const (
	inputToPort traffic = iota // to a TCP port of the host
	inputFrom                  // from a range to the host
	forwardFrom                // from a range through the host
	forwardTo                  // to a range through the host
)

// opening is traffic that the cluster needs, or that a firewall's rule accepts.
type opening struct {
	traffic     traffic
	cidr        netip.Prefix
	first, last uint16 // the ports of inputToPort
}

func (o opening) forwarded() bool { return o.traffic == forwardFrom || o.traffic == forwardTo }

func (o opening) covers(need opening) bool {
	if o.traffic != need.traffic {
		return false
	}
	if o.traffic == inputToPort {
		return o.first <= need.first && need.last <= o.last
	}
	return contains(o.cidr, need.cidr)
}

// neededOpenings leaves out the overlay's port: VXLAN has no authentication, so
// nobody should be told to open it to every address.
func neededOpenings(s *config.Settings, role config.Role) []opening {
	var needs []opening
	if role == config.RoleServer {
		needs = append(needs, opening{traffic: inputToPort, first: s.Server.Port, last: s.Server.Port})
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

// parseOpenings reads a list of ranges or ports as firewalls print them:
// "10.0.0.0/8", "{ 22, 6000-7000 }" or "22,6000:7000".
func parseOpenings(kind traffic, list string) []opening {
	var openings []opening
	for _, item := range strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune("{}, ", r) }) {
		if kind != inputToPort {
			if cidr, err := netip.ParsePrefix(item); err == nil {
				openings = append(openings, opening{traffic: kind, cidr: cidr})
			}
			continue
		}
		low, high, isRange := strings.Cut(strings.Replace(item, ":", "-", 1), "-")
		if !isRange {
			high = low
		}
		first, firstErr := strconv.ParseUint(low, 10, 16)
		last, lastErr := strconv.ParseUint(high, 10, 16)
		if firstErr == nil && lastErr == nil {
			openings = append(openings, opening{traffic: kind, first: uint16(first), last: uint16(last)})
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
