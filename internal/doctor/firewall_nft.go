package doctor

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/google/nftables"
)

// chain is an nftables chain that drops what its rules do not accept.
type chain struct {
	family, table, name string
	forward             bool // on the forward hook; otherwise on input
}

func droppingChains(all []*nftables.Chain) []chain {
	families := map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}
	var chains []chain
	for _, c := range all {
		family := families[c.Table.Family]
		if family == "" || c.Hooknum == nil || c.Policy == nil || *c.Policy != nftables.ChainPolicyDrop {
			continue
		}
		if forward := *c.Hooknum == *nftables.ChainHookForward; forward || *c.Hooknum == *nftables.ChainHookInput {
			chains = append(chains, chain{family: family, table: c.Table.Name, name: c.Name, forward: forward})
		}
	}
	return chains
}

// judgeChain takes the output of `nft list chain`.
func judgeChain(c chain, rules string, needs []opening) []Check {
	if c.family != "inet" {
		needs = needsOfFamily(needs, c.family == "ip6")
	}
	if len(needs) == 0 {
		return nil
	}
	return judgeFirewall("the nftables chain "+c.String(), commandsFor(needs, c.accepted(rules), c.command),
		", and add the same rules to your nftables.conf so that they last")
}

func (c chain) accepted(rules string) []opening {
	var (
		noise     = regexp.MustCompile(` counter packets \d+ bytes \d+| comment ".*"`)
		byAddress = regexp.MustCompile(`^ip6? ([sd])addr (\{.*\}|\S+) accept$`)
		byPort    = regexp.MustCompile(`\b(tcp|udp) dport (\{[^}]*\}|\S+) (.* )?accept$`)
	)
	var accepted []opening
	for line := range strings.Lines(rules) {
		line = noise.ReplaceAllString(strings.TrimSpace(line), "")
		if m := byAddress.FindStringSubmatch(line); m != nil {
			if kind, ok := addressTraffic(c.forward, m[1] == "s"); ok {
				accepted = append(accepted, parseRanges(kind, m[2])...)
			}
		} else if m := byPort.FindStringSubmatch(line); m != nil {
			accepted = append(accepted, parsePorts(m[1], m[2])...)
		}
	}
	return accepted
}

func (c chain) command(need opening) string {
	if need.forwarded() != c.forward {
		return ""
	}
	protocol := "ip"
	if need.cidr.Addr().Is6() {
		protocol = "ip6"
	}
	var match string
	switch need.traffic {
	case inputToPort:
		match = fmt.Sprintf("%s dport %d", need.protocol, need.first)
		if need.source() != "" {
			match = fmt.Sprintf("%s saddr %s %s", protocol, need.source(), match)
		}
	case inputFrom, forwardFrom:
		match = fmt.Sprintf("%s saddr %s", protocol, need.cidr)
	case forwardTo:
		match = fmt.Sprintf("%s daddr %s", protocol, need.cidr)
	}
	return fmt.Sprintf("nft insert rule %s %s accept", c, match)
}

// String names the chain as a shell command does.
func (c chain) String() string { return c.family + " " + shellWord(c.table) + " " + shellWord(c.name) }

func shellWord(word string) string {
	if regexp.MustCompile(`^[\w./-]+$`).MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
