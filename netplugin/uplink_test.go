package netplugin

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"skerry/internal/config"
)

func ips(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

func TestChooseIPs(t *testing.T) {
	docker := address{ip: ips("172.17.0.1")[0], link: "docker0", rank: noDefaultRoute}
	isolated := address{ip: ips("192.168.9.2")[0], link: "eth1", rank: noDefaultRoute}
	wired := address{ip: ips("192.168.1.2")[0], link: "eth0", rank: 100}
	wifi := address{ip: ips("192.168.2.2")[0], link: "wlan0", rank: 600}
	v6 := address{ip: ips("fd00::2")[0], link: "eth0", rank: 100}
	unplugged := wired
	unplugged.unplugged = true
	random := rand.New(rand.NewPCG(1, 2))
	for name, c := range map[string]struct {
		host    []address
		node    config.Node
		dual    bool
		current []netip.Addr
		first   string
		want    string
	}{
		"only loopback":        {want: "[203.0.113.1]"},
		"only Docker's bridge": {host: []address{docker}, want: "[203.0.113.1]"},
		"no gateway":           {host: []address{docker, isolated}, want: "[192.168.9.2]"},
		"the lowest metric":    {host: []address{docker, isolated, wifi, wired, v6}, want: "[192.168.1.2]"},
		"a working one stays":  {host: []address{wifi, wired}, current: ips("192.168.2.2"), want: "[192.168.2.2]"},
		"the cable is pulled":  {host: []address{wifi, unplugged}, current: ips("192.168.1.2"), first: "eth0", want: "[192.168.2.2]"},
		"the cable is back":    {host: []address{wifi, wired}, current: ips("192.168.2.2"), first: "eth0", want: "[192.168.2.2]"},
		"no other way out":     {host: []address{isolated, unplugged}, want: "[192.168.1.2]"},
		"a restart stays too":  {host: []address{wifi, wired}, first: "wlan0", want: "[192.168.2.2]"},
		"the fallback goes":    {host: []address{{ip: ips(fallbackIPv4)[0], link: hostLink, rank: noDefaultRoute}, wifi}, current: ips(fallbackIPv4), want: "[192.168.2.2]"},
		"dual-stack":           {host: []address{wired, v6}, dual: true, want: "[192.168.1.2 fd00::2]"},
		"dual-stack, no IPv6":  {host: []address{wired}, dual: true, want: "[192.168.1.2 2001:db8:5e::1]"},
		"by interface":         {host: []address{wired, isolated}, node: config.Node{Interface: "eth1"}, want: "[192.168.9.2]"},
		"by address":           {host: []address{wired, wifi}, node: config.Node{IPs: ips("192.168.2.2")}, want: "[192.168.2.2]"},
		"a foreign address":    {host: []address{wired}, node: config.Node{IPs: ips("192.168.2.2")}, want: "[]"},
		"a missing interface":  {host: []address{wired}, node: config.Node{Interface: "eth7"}, want: "[]"},
	} {
		for range 10 { // the kernel's order must not matter
			host := slices.Clone(c.host)
			random.Shuffle(len(host), func(i, j int) { host[i], host[j] = host[j], host[i] })
			got, err := chooseIPs(host, c.node, c.dual, Past{IPs: c.current, Link: c.first})
			if fmt.Sprint(got) != c.want || (err != nil) != (c.want == "[]") {
				t.Fatalf("%s: got %v and %v, want %s", name, got, err, c.want)
			}
		}
	}
}

func TestFailingBackWaitsForASteadyLink(t *testing.T) {
	wired := address{ip: ips("192.168.1.2")[0], link: "eth0", rank: 100}
	wifi := address{ip: ips("192.168.2.2")[0], link: "wlan0", rank: 600}
	unplugged, noGateway := wired, wired
	unplugged.unplugged, noGateway.rank = true, noDefaultRoute
	w := UplinkWatch{Past: Past{IPs: []netip.Addr{wired.ip}, Link: "eth0"}}
	// expect looks so many times, of which only the last may move.
	expect := func(first address, looks int, want ...netip.Addr) {
		t.Helper()
		for left := looks - 1; left >= 0; left-- {
			got, err := w.judge([]address{first, wifi})
			if err != nil || left > 0 && got != nil || left == 0 && !slices.Equal(got, want) {
				t.Fatalf("with %d looks left, got %v and %v", left, got, err)
			}
		}
	}
	expect(unplugged, 1)
	expect(wired, 100)
	expect(unplugged, 2, wifi.ip)
	w = UplinkWatch{Past: Past{IPs: []netip.Addr{wifi.ip}, Link: "eth0"}}
	for range 3 {
		expect(wired, 19)
		expect(unplugged, 1)
	}
	expect(noGateway, 100)
	expect(wired, 20, wired.ip)
}
