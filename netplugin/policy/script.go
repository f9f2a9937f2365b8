package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"

	"skerry/internal/wire"
	"skerry/netplugin/internal/firewall"
)

func family(ip netip.Addr) string {
	if ip.Is4() {
		return "ip"
	}
	return "ip6"
}

// addressMatches returns a match for each family that ips has.
func addressMatches(field string, ips []netip.Addr) (matches []string) {
	byFamily := map[string][]string{}
	for _, ip := range slices.Compact(slices.SortedFunc(slices.Values(ips), netip.Addr.Compare)) {
		byFamily[family(ip)] = append(byFamily[family(ip)], ip.WithZone("").String()) // a zone is free text
	}
	for _, name := range []string{"ip", "ip6"} {
		if texts := byFamily[name]; len(texts) > 0 {
			matches = append(matches, fmt.Sprintf("%s %s { %s }", name, field, strings.Join(texts, ", ")))
		}
	}
	return matches
}

// removal deletes the table, whether it exists or not.
const removal = "add table inet " + firewall.PolicyTable + "\ndelete table inet " + firewall.PolicyTable + "\n"

// script replaces the table in one transaction. It has only addresses and
// numbers from the cluster, and none of its names.
//
// The node's own packets pass no forward or input hook, so it always reaches its pods.
func (s state) script() string {
	var out strings.Builder
	chain := func(name string, lines ...string) {
		fmt.Fprintf(&out, "\tchain %s {\n\t\t%s\n\t}\n", name, strings.Join(lines, "\n\t\t"))
	}
	for _, d := range directions() {
		// Pods with the same rules share a chain.
		var bodies []string
		users := map[string][]netip.Addr{}
		for _, pod := range s.local {
			body := s.verdicts(pod, d)
			if _, seen := users[body]; !seen {
				bodies = append(bodies, body)
			}
			users[body] = append(users[body], pod.IPs...)
		}
		var dispatch []string
		for i, body := range bodies {
			name := fmt.Sprintf("%s-%d", d.own, i)
			chain(name, body)
			for _, match := range addressMatches(d.own, users[body]) {
				dispatch = append(dispatch, match+" goto "+name)
			}
		}
		// A pod that is not known yet is closed. The subnet's first two addresses are the node's.
		for _, subnet := range s.subnets {
			dispatch = append(dispatch, fmt.Sprintf("%[1]s %[2]s %[3]s %[1]s %[2]s != { %[4]s, %[5]s } drop", family(subnet.Addr()), d.own, subnet, subnet.Addr(), subnet.Addr().Next()))
		}
		chain("by-"+d.own, dispatch...)
	}
	always := []string{
		"ct state established,related accept",
		"icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept",
		// Link-local addresses would be a way round.
		fmt.Sprintf("iifname %q ip6 saddr fe80::/10 drop", firewall.PodBridge),
	}
	var toItself []string
	for _, ip := range addressesOf(s.local) {
		toItself = append(toItself, fmt.Sprintf("%[1]s saddr %[2]s %[1]s daddr %[2]s accept", family(ip), ip.WithZone("")))
	}
	chain("forward", slices.Concat([]string{"type filter hook forward priority filter - 5"}, always, toItself, []string{"jump by-saddr", "jump by-daddr"})...)
	chain("input", slices.Concat([]string{"type filter hook input priority filter - 5"}, always, []string{"jump by-saddr"})...)
	return removal + "table inet " + firewall.PolicyTable + " {\n" + out.String() + "}\n"
}

// verdicts is the body of a pod's chain.
func (s state) verdicts(pod wire.Pod, d direction) string {
	rules, isolated := s.rulesFor(pod, d)
	if !isolated {
		return "return"
	}
	var lines []string
	for _, r := range rules {
		matches := s.allowances(pod, r, d)
		if d.kind == networkingv1.PolicyTypeEgress {
			matches = append(matches, s.dnsAllowances(r)...)
		}
		for _, match := range matches {
			lines = append(lines, strings.TrimSpace(match+" return"))
		}
	}
	return strings.Join(append(lines, "drop"), "\n\t\t")
}
