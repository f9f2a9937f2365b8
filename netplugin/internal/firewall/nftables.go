package firewall

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"

	"skerry/internal/wire"
)

const table = "skerry"

func (f *Firewall) ensureTable(ctx context.Context) error {
	if f.applied != "" && f.applied == fingerprint() {
		return nil
	}
	if _, err := run(ctx, f.script(), "nft", "-f", "-"); err != nil {
		return err
	}
	f.applied = fingerprint()
	return nil
}

// script replaces the table in one transaction.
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
		ip daddr %[3]s iifname != { "lo", %[4]q } drop
	}
}
`, table, masquerade.String(), wire.DNSAddress, r.PodBridge)
}

// fingerprint lists the table's rules by their handles, without starting a
// program. The kernel never reuses a handle within a table.
func fingerprint() string {
	var conn nftables.Conn
	var handles []uint64
	ours := &nftables.Table{Name: table, Family: nftables.TableFamilyINet}
	for _, chain := range []string{"postrouting", "input"} {
		rules, _ := conn.GetRules(ours, &nftables.Chain{Name: chain})
		for _, rule := range rules {
			handles = append(handles, rule.Handle)
		}
	}
	return fmt.Sprint(handles)
}

func removeTables() error {
	var conn nftables.Conn
	tables, _ := conn.ListTables() // a kernel with no nftables has none of ours
	for _, t := range tables {
		if slices.Contains([]string{table, "cni_hostport"}, t.Name) {
			conn.DelTable(t)
		}
	}
	return conn.Flush()
}
