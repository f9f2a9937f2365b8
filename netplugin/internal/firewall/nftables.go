package firewall

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"

	"skerry/internal/wire"
)

const (
	table = "skerry"
	// PolicyTable has the rules of NetworkPolicies.
	PolicyTable = "skerry-policy"
	// PodBridge is the link that the node's pods are on.
	PodBridge = "cni0"
)

// Load runs an nft script, which is one transaction.
func Load(ctx context.Context, script string) error {
	_, err := run(ctx, script, "nft", "-f", "-")
	return err
}

// HasPolicyRules reports whether PolicyTable is in force, without starting a program.
func HasPolicyRules() bool {
	var conn nftables.Conn
	rules, _ := conn.GetRules(&nftables.Table{Name: PolicyTable, Family: nftables.TableFamilyINet}, &nftables.Chain{Name: "input"})
	return len(rules) > 0
}

func (f *Firewall) ensureTable(ctx context.Context) (missing bool, err error) {
	found := fingerprint()
	if len(found) > 0 && slices.Equal(found, f.applied) {
		return false, nil
	}
	if err = Load(ctx, f.script()); err == nil {
		f.applied = fingerprint()
	}
	return len(found) == 0, err
}

// HasTable reports whether an IPv4 table exists.
func HasTable(table string) bool {
	var conn nftables.Conn
	_, err := conn.ListTableOfFamily(table, nftables.TableFamilyIPv4)
	return err == nil
}

// script replaces the table in one transaction. The host calls Services from
// the DNS address, so replies to that may come by any link.
func (r Rules) script() string {
	var masquerade strings.Builder
	for _, cidr := range r.PodCIDRs {
		family, multicast := "ip", "224.0.0.0/4"
		if cidr.Addr().Is6() {
			family, multicast = "ip6", "ff00::/8"
		}
		if r.masquerades(cidr) {
			fmt.Fprintf(&masquerade, "\t\t%[1]s saddr %[2]s %[1]s daddr != { %[2]s, %[3]s } masquerade fully-random\n", family, cidr, multicast)
		}
	}
	return fmt.Sprintf(`add table inet %[1]s
delete table inet %[1]s
table inet %[1]s {
	chain postrouting {
		type nat hook postrouting priority srcnat + 10
%[2]s	}
	chain input {
		type filter hook input priority filter
		ip daddr %[3]s iifname != { "lo", %[4]q } ct state != { established, related } drop
	}
}
`, table, masquerade.String(), wire.DNSAddress, r.PodBridge)
}

// fingerprint lists the table's rules by their handles, without starting a
// program. The kernel never reuses a handle within a table.
func fingerprint() (handles []uint64) {
	var conn nftables.Conn
	ours := &nftables.Table{Name: table, Family: nftables.TableFamilyINet}
	for _, chain := range []string{"postrouting", "input"} {
		rules, _ := conn.GetRules(ours, &nftables.Chain{Name: chain})
		for _, rule := range rules {
			handles = append(handles, rule.Handle)
		}
	}
	return handles
}

func removeTables() error {
	var conn nftables.Conn
	tables, _ := conn.ListTables() // a kernel with no nftables has none of ours
	for _, t := range tables {
		if slices.Contains([]string{table, PolicyTable, "cni_hostport"}, t.Name) {
			conn.DelTable(t)
		}
	}
	return conn.Flush()
}
