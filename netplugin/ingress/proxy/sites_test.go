package proxy

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"skerry/netplugin/ingress"
)

func TestOwnAddresses(t *testing.T) {
	own := netip.MustParseAddr("192.0.2.64")
	answers := func(status int) []ingress.Route { return []ingress.Route{{Match: prefix("/"), Status: status}} }
	all := sitesByPort([]ingress.Port{
		{Number: 80, Routes: answers(410)}, {Number: 81, Routes: answers(411)},
		{Address: own, Number: 80, Routes: answers(412)}, {Address: own, Number: 82, Routes: answers(413)},
	}, func(port ingress.Port) *site { return newSite(port, ingress.Config{}, nil, nil, nil) })
	for address, want := range map[string]int{
		"192.0.2.1:80": 410, "192.0.2.1:81": 411, "192.0.2.1:82": 404,
		"192.0.2.64:80": 412, "[::ffff:192.0.2.64]:80": 412, "192.0.2.64:81": 404, "192.0.2.64:82": 413,
	} {
		local, w := netip.MustParseAddrPort(address), httptest.NewRecorder()
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, net.TCPAddrFromAddrPort(local))
		if all[local.Port()].ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)); w.Code != want {
			t.Errorf("%s: got %d, want %d", address, w.Code, want)
		}
	}
}
