package tokens

import (
	"testing"

	"skerry/server/internal/keyring"
)

func TestARetiredTokenStartsAServerButOpensNothing(t *testing.T) {
	f, r := Files(t.TempDir()), &keyring.Ring{Token: "old", GossipKey: []byte("salt")}
	if err := rotate(r, "new"); err != nil || r.Token != "new" {
		t.Fatalf("the token is %q: %v", r.Token, err)
	}
	for given, starts := range map[string]bool{"": true, "new": true, "old": true, "other": false} {
		if err := f.Check(r, given); (err == nil) != starts {
			t.Errorf("with --token %q: %v", given, err)
		}
	}
}
