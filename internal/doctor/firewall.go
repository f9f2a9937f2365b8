package doctor

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"

	"skerry/internal/host"
)

// checkFirewalls looks for drops that Skerry's own accept rules cannot
// override. It reads the kernel's live rules, because in another network
// namespace the files in /etc describe a firewall that is not there.
func checkFirewalls(ctx context.Context, root fs.FS, needs []opening) []Check {
	if os.Geteuid() != 0 {
		return warned("only root can read the firewall's rules", "run it with sudo")
	}
	// A kernel without nftables has no chains to list.
	chains, _ := new(nftables.Conn).ListChains()

	var findings []Check
	if slices.ContainsFunc(chains, isFirewalld) {
		findings = judgeFirewalld(root, needs)
	}
	for _, tool := range []iptablesTool{
		{"iptables", nftables.TableFamilyIPv4, "proc/net/ip_tables_names"},
		{"ip6tables", nftables.TableFamilyIPv6, "proc/net/ip6_tables_names"},
	} {
		if !tool.inUse(root, chains) || len(tool.needs(needs)) == 0 {
			continue
		}
		// Without the program, its chains are judged below like any others.
		if rules, err := host.Output(ctx, tool.name, "-w", "1", "-S"); err == nil {
			findings = append(findings, judgeIptables(tool.name, rules, tool.needs(needs))...)
			chains = slices.DeleteFunc(chains, tool.owns)
		}
	}
	for _, c := range droppingChains(chains) {
		// If the rules cannot be read, every command is suggested.
		rules, _ := host.Output(ctx, "nft", "list", "chain", c.family, c.table, c.name)
		findings = append(findings, judgeChain(c, rules, needs)...)
	}
	return orPassed(slices.Compact(findings), "no other firewall drops the cluster's traffic")
}

// judgeFirewall warns while a firewall still needs commands run.
func judgeFirewall(name string, commands []string, afterwards string) []Check {
	if len(commands) == 0 {
		return passed(name + " lets the cluster's traffic through")
	}
	if slices.ContainsFunc(commands, func(c string) bool { return strings.Contains(c, nodesPlaceholder) }) {
		afterwards += "; for " + nodesPlaceholder + " put the range of the other nodes' addresses, and no more"
	}
	return warned(name+" may drop the cluster's traffic", "as root, run `"+strings.Join(commands, " && ")+"`"+afterwards)
}
