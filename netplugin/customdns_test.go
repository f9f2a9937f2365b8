package netplugin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coredns/caddy/caddyfile"

	"skerry/internal/wire"
)

func TestParseCustomDNS(t *testing.T) {
	// In want, @ is the port, BIND the node's bind line, and ; a line's end.
	for _, c := range []struct{ name, key, text, want, problem string }{
		{"override", "a.override", "log\nhosts {\n 192.0.2.1 a.test # the till\n}", "log ; hosts { ; 192.0.2.1 a.test ; } ;", ""},
		{"quotes", "a.override", `template IN A { answer "{{ .Name }} 60 IN A 192.0.2.1" }`, `template IN A { answer "{{ .Name }} 60 IN A 192.0.2.1" } ;`, ""},
		{"server", "a.server", "a.test:53 {\r\n forward . 192.0.2.1:53\r\n}\r\n", "a.test@ { ; BIND ; forward . 192.0.2.1:53 ; } ;", ""},
		{"several zones", "a.server", "dns://a.test,\nb.test {\n log\n}", "a.test@ b.test@ { ; BIND ; log ; } ;", ""},
		{"reverse zones", "a.server", "10.0.0.0/8:53 fd00::/64 {\n log\n}", "10.0.0.0/8@ fd00::/64@ { ; BIND ; log ; } ;", ""},
		{"dropped plugins", "a.override", "health {\n lameduck 5s\n}\nreload\nlog", "log ;", ""},
		{"dropped plugin on the zone's line", "a.server", "a.test { bind 192.0.2.1\n log\n}", "a.test@ { ; BIND ; log ; } ;", ""},
		{"other key", "notes", "{{{", "", ""},
		{"empty", "a.server", "# nothing\n", "", ""},
		{"unclosed", "a.server", "a.test {\n log", "", "not closed"},
		{"no block", "a.server", "a.test", "", "has none"},
		{"no zone", "a.server", "{\n log\n}", "", "no zone"},
		{"leaves the main block", "a.override", "}\nb.test {", "", "did not open"},
		{"other transport", "a.server", "tls://a.test {\n log\n}", "", "plain DNS on port 53"},
		{"other port", "a.server", "a.test:5353 {\n log\n}", "", "plain DNS on port 53"},
		{"variable", "a.override", "forward . {$UPSTREAM}", "", "environment"},
		{"stray quote", "a.override", `log 0\"`, "", "stray quote"},
		{"no plugin", "a.server", "a.test { { } }", "", "plugin's line"},
		{"import", "a.override", "import /etc/coredns/more", "", "import"},
	} {
		t.Run(c.name, func(t *testing.T) {
			custom, err := ParseCustomDNS(map[string]string{c.key: c.text})
			if (err != nil) != (c.problem != "") || err != nil && (!strings.Contains(err.Error(), c.problem) || !strings.Contains(err.Error(), c.key)) {
				t.Fatalf("got error %v, want %q", err, c.problem)
			}
			var got []string
			for line := range strings.Lines(custom.overrides + custom.servers) {
				if words := strings.Fields(line); len(words) > 0 {
					got = append(append(got, words...), ";")
				}
			}
			want := strings.NewReplacer("@", fmt.Sprint(":", wire.DNSPort), "BIND", "bind "+wire.DNSAddress).Replace(c.want)
			if got := strings.Join(got, " "); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		})
	}
}

// Whatever is accepted, CoreDNS either refuses, or reads as blocks that listen only where Skerry's does.
func FuzzParseCustomDNS(f *testing.F) {
	f.Add("log\nhosts {\n 192.0.2.1 a.test\n}", "a.test:53, b.test {\n bind ::\n forward . 192.0.2.1\n}")
	f.Add(`rewrite "a \"b" c`, "a.test { bind :: }")
	f.Add("hosts {\n} \nbind ::", "a {\n} b {\n}")
	f.Fuzz(func(t *testing.T, override, server string) {
		custom, err := ParseCustomDNS(map[string]string{"a.override": override, "a.server": server})
		if err != nil {
			return
		}
		corefile := Corefile("cluster.local", "kubeconfig", nil, custom)
		blocks, err := caddyfile.Parse("Corefile", strings.NewReader(corefile), nil)
		if err != nil {
			return
		}
		if len(blocks) == 0 || len(blocks[0].Tokens["kubernetes"]) == 0 {
			t.Fatalf("the cluster's zone is lost:\n%s", corefile)
		}
		for _, block := range blocks {
			if bind := block.Tokens["bind"]; len(bind) != 2 || bind[1].Text != wire.DNSAddress {
				t.Fatalf("%q binds to %v:\n%s", block.Keys, bind, corefile)
			}
			for _, zone := range block.Keys {
				if !strings.HasSuffix(zone, fmt.Sprint(":", wire.DNSPort)) {
					t.Fatalf("%q has another port:\n%s", zone, corefile)
				}
			}
		}
	})
}
