package flannel

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"skerry/netplugin/internal/nl"
)

func TestAnEmptyKeyIsReplacedAndAGoodOneKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "wireguard.key")
	if err := os.WriteFile(path, nil, 0o400); err != nil {
		t.Fatal(err)
	}
	ensure := func() wgtypes.Key {
		if err := ensureKey(path); err != nil {
			t.Fatal(err)
		}
		text, _ := os.ReadFile(path) // no text is no key
		key, err := wgtypes.ParseKey(string(text))
		if err != nil {
			t.Fatal(err)
		}
		return key
	}
	if first, second := ensure(), ensure(); first != second {
		t.Error("a good key was replaced")
	}
}

func TestEachBackendNeedsItsOwnRoute(t *testing.T) {
	pods, peer := netip.MustParsePrefix("10.42.0.0/16"), netip.MustParsePrefix("10.42.1.0/24")
	for backend, own := range map[string]netip.Prefix{"vxlan": peer, "host-gw": peer, "wireguard-native": pods} {
		o := New(Options{Backend: backend, PodCIDRs: []netip.Prefix{pods}})
		for _, to := range []netip.Prefix{pods, peer} {
			if got := o.routed([]netlink.Route{{Dst: nl.IPNet(to)}}, peer); got != (to == own) {
				t.Errorf("%s with a route to %s: routed is %v", backend, to, got)
			}
		}
	}
}
