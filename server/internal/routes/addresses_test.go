package routes

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	api "sigs.k8s.io/gateway-api/apis/v1"
)

// buildGateways serves Gateways of one class, each with a listener on port 80.
// Each is given as more of its spec, then "|" and the address that it holds.
func buildGateways(t *testing.T, annotations string, gateways ...string) *gatewayBuilder {
	node := []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	g := &gatewayBuilder{builder: newBuilder(t), addresses: node, nodeAddresses: node, reserved: func(int32) bool { return false }}
	g.classes = append(g.classes, parse[api.GatewayClass](t, "{metadata: {name: c, annotations: {%s}}, spec: {controllerName: %s}}", annotations, gatewayController))
	for i, text := range gateways {
		spec, held, _ := strings.Cut(text, "|")
		g.gateways = append(g.gateways, parse[api.Gateway](t, `{metadata: {namespace: home, name: g%d}, status: {addresses: [{value: %q}]},
  spec: {gatewayClassName: c, listeners: [{name: web, port: 80, protocol: HTTP}], %s}}`, i, held, spec))
		g.http = append(g.http, parse[api.HTTPRoute](t, "{metadata: {namespace: home}, spec: {parentRefs: [{name: g%d}], rules: [{}]}}", i))
	}
	g.build()
	return g
}

func TestOwnAddresses(t *testing.T) {
	const asks = "addresses: [{value: 192.0.2.2}]"
	for name, c := range map[string]struct {
		pool     string
		gateways []string
		want     string
	}{
		"not a node's":     {"192.0.2.1, 192.0.2.2/31", []string{"|192.0.2.1", "", ""}, "192.0.2.2 192.0.2.3 AddressNotAssigned"},
		"kept":             {"192.0.2.2/31", []string{"", "|192.0.2.2"}, "192.0.2.3 192.0.2.2"},
		"asked for":        {"192.0.2.2/31", []string{"", asks + "|192.0.2.3"}, "192.0.2.3 192.0.2.2"},
		"held by another":  {"192.0.2.2/31", []string{asks, "|192.0.2.2"}, "AddressNotUsable 192.0.2.2"},
		"outside the pool": {"192.0.2.3", []string{asks, "|192.0.2.9"}, "AddressNotUsable 192.0.2.3"},
		"a name":           {"192.0.2.3", []string{"addresses: [{type: Hostname, value: a.test}]"}, "UnsupportedAddress AddressNotUsable"},
		"IPv6":             {"2001:db8::/32", []string{"", ""}, "2001:db8:: 2001:db8::1"},
		"not a list":       {"192.0.2.2-9", []string{""}, "InvalidParameters Invalid"},
		"all addresses":    {"0.0.0.0/0", []string{""}, "InvalidParameters Invalid"},
		"an empty one":     {" ", []string{""}, "InvalidParameters Invalid"},
	} {
		g := buildGateways(t, fmt.Sprintf("%s: %q", poolAnnotation, c.pool), c.gateways...)
		var got []string
		routes := map[string]int{}
		for _, port := range g.table() {
			routes[port.Address.String()] = len(port.Routes)
		}
		for _, gateway := range g.gateways {
			if len(gateway.Status.Addresses) == 0 {
				got = append(got, faults(gateway.Status.Conditions))
				continue
			}
			address := gateway.Status.Addresses[0].Value
			if got = append(got, address); routes[address] != 1 {
				t.Errorf("%s: %s has %d routes, want its own one", name, address, routes[address])
			}
			delete(routes, address)
		}
		if strings.Join(got, " ") != c.want || len(routes) > 0 {
			t.Errorf("%s: got %q, want %q; also served: %v", name, got, c.want, routes)
		}
	}
	if got := faults(buildGateways(t, "", asks).gateways[0].Status.Conditions); got != "UnsupportedAddress Invalid" {
		t.Errorf("with no pool, got %q", got)
	}
}
