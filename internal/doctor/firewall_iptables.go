package doctor

import (
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"
)

// iptablesTool is iptables or ip6tables, on either of their back ends.
type iptablesTool struct {
	name         string
	family       nftables.TableFamily
	legacyTables string
}

func (t iptablesTool) owns(c *nftables.Chain) bool {
	return c.Table.Family == t.family && c.Table.Name == "filter" && c.Name == strings.ToUpper(c.Name)
}

// inUse keeps us from running the program on a host without rules, where that
// would load its modules.
func (t iptablesTool) inUse(root fs.FS, chains []*nftables.Chain) bool {
	return slices.ContainsFunc(chains, t.owns) || strings.Contains(readText(root, t.legacyTables), "filter")
}

func (t iptablesTool) needs(all []opening) []opening {
	return needsOfFamily(all, t.family == nftables.TableFamilyIPv6)
}

// needsOfFamily returns nothing for a family that the cluster does not use.
func needsOfFamily(all []opening, ipv6 bool) []opening {
	inFamily := func(o opening) bool { return o.cidr.IsValid() && o.cidr.Addr().Is6() == ipv6 }
	if !slices.ContainsFunc(all, inFamily) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(all), func(o opening) bool { return o.cidr.IsValid() && !inFamily(o) })
}

// iptablesFilter summarises the output of `iptables -S`.
type iptablesFilter struct {
	ufw                      bool
	dropsInput, dropsForward bool
	accepted                 []opening
}

func parseIptables(rules string) iptablesFilter {
	var (
		comment   = regexp.MustCompile(` -m comment --comment ("(\\.|[^"\\])*"|\S+)`)
		ufw       = regexp.MustCompile(`^-N ufw6?-user-input$`)
		catchAll  = regexp.MustCompile(`^-A INPUT -j (DROP|REJECT)\b`)
		byAddress = regexp.MustCompile(`^-A (INPUT|FORWARD|ufw6?-user-input|ufw6?-user-forward) -([sd]) (\S+) -j ACCEPT$`)
		byPort    = regexp.MustCompile(`^-A (?:INPUT|ufw6?-user-input) [^!]*-p (tcp|udp) [^!]*--dports? (\S+) [^!]*-j ACCEPT$`)
	)
	var f iptablesFilter
	inputClosed := false
	for line := range strings.Lines(rules) {
		line = comment.ReplaceAllString(strings.TrimSpace(line), "")
		if inputClosed && strings.HasPrefix(line, "-A INPUT ") {
			continue // no packet gets this far
		}
		inputClosed = inputClosed || catchAll.MatchString(line)
		f.ufw = f.ufw || ufw.MatchString(line)
		f.dropsInput = f.dropsInput || inputClosed || line == "-P INPUT DROP"
		f.dropsForward = f.dropsForward || line == "-P FORWARD DROP"
		if m := byAddress.FindStringSubmatch(line); m != nil {
			if kind, ok := addressTraffic(strings.HasSuffix(strings.ToLower(m[1]), "forward"), m[2] == "s"); ok {
				f.accepted = append(f.accepted, parseRanges(kind, m[3])...)
			}
		} else if m := byPort.FindStringSubmatch(line); m != nil {
			f.accepted = append(f.accepted, parsePorts(m[1], m[2])...)
		}
	}
	return f
}

func judgeIptables(tool, rules string, needs []opening) []Check {
	f := parseIptables(rules)
	if f.ufw {
		return judgeFirewall("ufw", commandsFor(needs, f.accepted, f.ufwCommand), "")
	}
	var findings []Check
	if f.dropsInput {
		commands := commandsFor(needs, f.accepted, func(need opening) string { return iptablesCommand(tool, need) })
		findings = judgeFirewall("the INPUT chain of "+tool, commands, ", and save the rules so that they last")
	}
	if f.dropsForward {
		findings = append(findings, passed("the FORWARD policy of "+tool+" is DROP, as Docker sets it; Skerry lets pod traffic through by itself")...)
	}
	return findings
}

func (f iptablesFilter) ufwCommand(need opening) string {
	switch {
	case need.source() != "" && f.dropsInput:
		return fmt.Sprintf("ufw allow from %s to any port %d proto %s", need.source(), need.first, need.protocol)
	case need.traffic == inputToPort && f.dropsInput:
		return fmt.Sprintf("ufw allow %d/tcp", need.first)
	case need.traffic == inputFrom && f.dropsInput:
		return fmt.Sprintf("ufw allow from %s", need.cidr)
	case need.traffic == forwardFrom && f.dropsForward:
		return fmt.Sprintf("ufw route allow from %s", need.cidr)
	case need.traffic == forwardTo && f.dropsForward:
		return fmt.Sprintf("ufw route allow to %s", need.cidr)
	default:
		return ""
	}
}

func iptablesCommand(tool string, need opening) string {
	switch {
	case need.source() != "":
		return fmt.Sprintf("%s -I INPUT -s %s -p %s --dport %d -j ACCEPT", tool, need.source(), need.protocol, need.first)
	case need.traffic == inputToPort:
		return fmt.Sprintf("%s -I INPUT -p tcp --dport %d -j ACCEPT", tool, need.first)
	case need.traffic == inputFrom:
		return fmt.Sprintf("%s -I INPUT -s %s -j ACCEPT", tool, need.cidr)
	default:
		return ""
	}
}
