package firewall

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/nftables"

	"skerry/internal/wire"
)

// chainPrefix plus the name of a built-in chain names ours.
const chainPrefix = "SKERRY-"

// iptables is the program for one address family.
type iptables string

func iptablesFor(cidr netip.Prefix) iptables {
	if cidr.Addr().Is6() {
		return "ip6tables"
	}
	return "iptables"
}

func (f *Firewall) ensureChains(ctx context.Context, t iptables, cidr netip.Prefix) (missing bool, err error) {
	multicast := "ff00::/8"
	if cidr.Addr().Is4() {
		multicast = "224.0.0.0/4"
		dns := "-d " + wire.DNSAddress + "/32"
		if _, err := t.ensure(ctx, "filter", "INPUT", "-I", dns+" -i lo -j RETURN", dns+" -i "+f.PodBridge+" -j RETURN",
			dns+" -m conntrack --ctstate RELATED,ESTABLISHED -j RETURN", dns+" -j DROP"); err != nil {
			return false, err
		}
	}
	if !f.masquerades(cidr) {
		return false, nil
	}
	return t.ensure(ctx, "nat", "POSTROUTING", "-A",
		"-d "+multicast+" -j RETURN", fmt.Sprintf("-s %[1]s ! -d %[1]s -j MASQUERADE", cidr))
}

// allowForwarding lets pod traffic through where Docker has made iptables drop
// by default. An accept in a table of our own could not override that.
func allowForwarding(ctx context.Context, t iptables, cidr netip.Prefix) error {
	if !t.mayDropForwarded() {
		return nil
	}
	// A host without iptables has no such policy.
	if listing, _ := run(ctx, "", string(t), "-w", "-S", "FORWARD"); !strings.Contains(listing, "-P FORWARD DROP") {
		return nil
	}
	_, err := t.ensure(ctx, "filter", "FORWARD", "-A", "-s "+cidr.String()+" -j ACCEPT", "-d "+cidr.String()+" -j ACCEPT")
	return err
}

// mayDropForwarded asks the kernel, which on most hosts saves starting a program.
func (t iptables) mayDropForwarded() bool {
	family, legacyTables := nftables.TableFamilyIPv4, "/proc/net/ip_tables_names"
	if t == "ip6tables" {
		family, legacyTables = nftables.TableFamilyIPv6, "/proc/net/ip6_tables_names"
	}
	if names, _ := os.ReadFile(legacyTables); slices.Contains(strings.Fields(string(names)), "filter") {
		return true // its policy is not to be had so cheaply
	}
	chain, err := new(nftables.Conn).ListChain(&nftables.Table{Name: "filter", Family: family}, "FORWARD")
	return err == nil && chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop
}

// ensure keeps rules, spelt as iptables lists them, in a chain of ours that
// the built-in chain hook jumps to. place is -I for first or -A for last.
func (t iptables) ensure(ctx context.Context, table, hook, place string, rules ...string) (missing bool, err error) {
	listing, err := run(ctx, "", string(t), "-w", "-t", table, "-S")
	if err != nil {
		return false, err
	}
	chain := chainPrefix + hook
	var wanted, present string
	for _, rule := range rules {
		wanted += "-A " + chain + " " + rule + "\n"
	}
	for line := range strings.Lines(listing) {
		if strings.HasPrefix(line, "-A "+chain+" ") {
			present += line
		}
	}
	jump := hook + " -j " + chain + "\n"
	script := ":" + chain + " - [0:0]\n" + wanted
	if !strings.Contains(listing, "-A "+jump) {
		script += place + " " + jump
	} else if present == wanted {
		return false, nil
	}
	return present == "", t.restore(ctx, table, script)
}

func (t iptables) restore(ctx context.Context, table, script string) error {
	_, err := run(ctx, "*"+table+"\n"+script+"COMMIT\n", string(t)+"-restore", "-w", "--noflush")
	return err
}

// removeChains removes our chains, the port-mapping plugin's and the kubelet's.
func removeChains(ctx context.Context, t iptables) error {
	if _, err := exec.LookPath(string(t)); err != nil {
		return nil //nolint:nilerr // then there are no chains
	}
	for _, table := range []string{"filter", "nat", "mangle"} {
		listing, _ := run(ctx, "", string(t), "-w", "-t", table, "-S") // the kernel may lack the table
		if script := removalScript(listing); script != "" {
			if err := t.restore(ctx, table, script); err != nil {
				return err
			}
		}
	}
	return nil
}

func removalScript(listing string) string {
	ours := func(chain string) bool {
		prefixes := []string{chainPrefix, "CNI-HOSTPORT-", "KUBE-FIREWALL", "KUBE-KUBELET-CANARY", "KUBE-IPTABLES-HINT"}
		return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(chain, p) })
	}
	var flush, unlink, remove string
	for line := range strings.Lines(listing) {
		words := strings.Fields(line)
		switch {
		case len(words) < 2:
		case words[0] == "-N" && ours(words[1]):
			flush += "-F " + words[1] + "\n"
			remove += "-X " + words[1] + "\n"
		case words[0] == "-A" && !ours(words[1]) && words[len(words)-2] == "-j" && ours(words[len(words)-1]):
			unlink += "-D" + strings.TrimPrefix(line, "-A")
		}
	}
	return unlink + flush + remove
}
