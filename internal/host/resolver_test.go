package host

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestHostResolver(t *testing.T) {
	const (
		etc, behind = "etc/resolv.conf", "run/systemd/resolve/resolv.conf"
		stub        = "# This is /run/systemd/resolve/stub-resolv.conf\nnameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .\n"
	)
	for name, c := range map[string]struct {
		root          fstest.MapFS
		servers, pods string
	}{
		"plain":             {machine(etc, "domain old\nsearch a b\nnameserver 10.0.0.1 # router\noptions ndots:2"), "[10.0.0.1]", "nameserver 10.0.0.1\nsearch a b\noptions ndots:2\n"},
		"systemd-resolved":  {machine(etc, stub, behind, "nameserver 10.0.0.1\nsearch lan\n"), "[10.0.0.1]", "nameserver 10.0.0.1\nsearch lan\n"},
		"resolved, offline": {machine(etc, stub, behind, "# No DNS servers known.\nsearch .\n"), "[]", ""},
		"resolved, unused":  {machine(etc, "nameserver 10.0.0.2", behind, "nameserver 10.0.0.1"), "[10.0.0.2]", "nameserver 10.0.0.2\n"},
		"dnsmasq":           {machine(etc, "nameserver 127.0.0.1\nnameserver ::1"), "[127.0.0.1 ::1]", ""},
		"router's zone":     {machine(etc, "nameserver fe80::1%eth0"), "[fe80::1%eth0]", ""},
		"no file":           {machine(), "[]", ""},
		"BOM and CRLF":      {machine(etc, "\xef\xbb\xbfnameserver 10.0.0.1\r\n  nameserver\t10.0.0.1\r\nnameserver nonsense\r\n"), "[10.0.0.1]", "nameserver 10.0.0.1\n"},
		"UTF-16":            {machine(etc, "\xff\xfe"+strings.Join(strings.Split("nameserver 10.0.0.1\n", ""), "\x00")+"\x00"), "[10.0.0.1]", "nameserver 10.0.0.1\n"},
	} {
		r := hostResolver(c.root)
		if fmt.Sprint(r.Servers) != c.servers || string(r.ForPods()) != c.pods {
			t.Errorf("%s: got %v and %q, want %s and %q", name, r.Servers, r.ForPods(), c.servers, c.pods)
		}
	}
}

func TestExplicitResolver(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, machine("stub", "nameserver 127.0.0.53", "huge", strings.Repeat("#", maxResolvConf+1))); err != nil {
		t.Fatal(err)
	}
	if r, err := DetectResolver(filepath.Join(dir, "stub")); err != nil || fmt.Sprint(r.Servers) != "[127.0.0.53]" {
		t.Errorf("a named file is not taken as it is: %v, %v", r, err)
	}
	for _, name := range []string{"missing", "huge", "."} {
		if _, err := DetectResolver(filepath.Join(dir, name)); err == nil || !strings.Contains(err.Error(), "--resolv-conf") {
			t.Errorf("%s: got error %v", name, err)
		}
	}
}

func TestPodsGetTheFirstThreeReachableServers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var r Resolver
		var want []netip.Addr
		for i := range random.IntN(8) {
			first := []byte{10, 127}[random.IntN(2)]
			addr := netip.AddrFrom4([4]byte{first, 0, 0, byte(i)})
			r.Servers = append(r.Servers, addr)
			if first == 10 && len(want) < 3 {
				want = append(want, addr)
			}
		}
		if got := parseResolver(string(r.ForPods())).Servers; !slices.Equal(got, want) {
			t.Fatalf("from %v pods get %v, want %v", r.Servers, got, want)
		}
	}
}

func FuzzResolver(f *testing.F) {
	f.Add("nameserver 10.0.0.1\nnameserver ::ffff:127.0.0.1\nsearch a . b ;c\noptions ndots:5\n")
	f.Fuzz(func(t *testing.T, text string) {
		first := string(parseResolver(text).ForPods())
		if again := string(parseResolver(first).ForPods()); again != first {
			t.Errorf("%q reads back as %q", first, again)
		}
	})
}
