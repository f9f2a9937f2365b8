package netplugin

import (
	"fmt"
	"net/netip"
	"strings"

	"skerry/internal/wire"
)

// Corefile configures a node's DNS server. With no upstream resolvers, names
// outside the cluster fail at once.
func Corefile(domain, kubeconfig string, upstreams []netip.Addr, custom CustomDNS) string {
	var forward, fall string
	if len(upstreams) > 0 {
		var targets []string
		for _, ip := range upstreams[:min(len(upstreams), 15)] { // the forward plugin's limit
			targets = append(targets, netip.AddrPortFrom(ip, 53).String())
		}
		forward = "forward . " + strings.Join(targets, " ") + " {\n\t\tmax_concurrent 1000\n\t}"
		fall = "fallthrough in-addr.arpa ip6.arpa"
	}
	// The cluster's own names are in memory already; caching would only delay changes.
	return fmt.Sprintf(`.:%[1]d {
	bind %[2]s
	errors
	%[7]s
	kubernetes %[3]s in-addr.arpa ip6.arpa {
		kubeconfig %[4]q
		pods insecure
		%[5]s
	}
	cache 30 {
		disable success %[3]s in-addr.arpa ip6.arpa
		disable denial %[3]s in-addr.arpa ip6.arpa
	}
	loadbalance
	%[6]s
}
%[8]s`, wire.DNSPort, wire.DNSAddress, domain, kubeconfig, fall, forward, custom.overrides, custom.servers)
}
