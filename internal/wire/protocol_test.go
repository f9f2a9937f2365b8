package wire

import "testing"

func TestCheckVersions(t *testing.T) {
	for node, allowed := range map[string]bool{
		"v1.37.9": true, "v1.37.0+skerry.1": true, "v1.34.0": true,
		"v1.33.9": false, "v1.38.0": false, "v2.37.2": false, "": false,
	} {
		if err := CheckVersions("v1.37.2", node); (err == nil) != allowed {
			t.Errorf("%q: got %v", node, err)
		}
	}
}

func TestTunnelAddressesAreDistinctAndProxyable(t *testing.T) {
	a, b := TunnelAddress("a"), TunnelAddress("b")
	if a == b || !IsTunnelAddress(a) || !a.IsGlobalUnicast() {
		t.Errorf("got %s and %s", a, b)
	}
}
