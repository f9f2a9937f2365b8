package join

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"skerry/internal/certs"
	"skerry/internal/wire"
)

// requests returns a good request's text, and bad ones by what is wrong.
func requests(t testing.TB) (good []byte, bad map[string][]byte) {
	key, err := certs.GenerateKey()
	if err != nil {
		t.Fatal(err)
	}
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		t.Fatal(err)
	}
	forged := slices.Clone(csr)
	forged[len(forged)-1] ^= 1
	ip := netip.MustParseAddr("192.0.2.1")
	with := func(change func(*wire.NodeRequest)) []byte {
		request := wire.NodeRequest{Name: "edge", IPs: []netip.Addr{ip}, ClientCSR: csr, ServingCSR: csr}
		change(&request)
		text, err := json.Marshal(request)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	good = with(func(*wire.NodeRequest) {})
	return good, map[string][]byte{
		"nothing":                  nil,
		"too long":                 append(bytes.Repeat([]byte(" "), wire.MaxMessageBytes), good...),
		"a wildcard name":          with(func(r *wire.NodeRequest) { r.Name = "*.edge" }),
		"a long name":              with(func(r *wire.NodeRequest) { r.Name = strings.Repeat("a", 64) }),
		"an empty address":         with(func(r *wire.NodeRequest) { r.IPs = []netip.Addr{{}} }),
		"too many addresses":       with(func(r *wire.NodeRequest) { r.IPs = slices.Repeat(r.IPs, maxNodeIPs+1) }),
		"another's tunnel address": with(func(r *wire.NodeRequest) { r.IPs = []netip.Addr{wire.TunnelAddress("other").WithZone("a")} }),
		"an unproved client key":   with(func(r *wire.NodeRequest) { r.ClientCSR = forged }),
		"an unproved serving key":  with(func(r *wire.NodeRequest) { r.ServingCSR = forged }),
	}
}

func TestReadRequest(t *testing.T) {
	good, bad := requests(t)
	if _, id, err := readRequest(bytes.NewReader(good)); err != nil || id.node != "edge" {
		t.Errorf("a good request gave %v, %v", id, err)
	}
	for what, text := range bad {
		if _, _, err := readRequest(bytes.NewReader(text)); err == nil {
			t.Errorf("accepted a request with %s", what)
		}
	}
}

func FuzzReadRequest(f *testing.F) {
	good, bad := requests(f)
	f.Add(good)
	for _, text := range bad {
		f.Add(text[:min(len(text), 4096)])
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		request, id, err := readRequest(bytes.NewReader(text))
		if err != nil {
			return
		}
		if id.key == "" || id.node == "" || id.node != request.Name || strings.Trim(id.node, "abcdefghijklmnopqrstuvwxyz0123456789.-") != "" {
			t.Errorf("accepted %+v", id)
		}
		for _, host := range request.Hosts() {
			if ip, err := netip.ParseAddr(host); err == nil && wire.IsTunnelAddress(ip) && ip != wire.TunnelAddress(id.node) {
				t.Errorf("node %s would be certified for another's tunnel", id.node)
			}
		}
	})
}
