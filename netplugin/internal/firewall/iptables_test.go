package firewall

import "testing"

func TestRemovalSparesOthersRules(t *testing.T) {
	got := removalScript(`-P FORWARD DROP
-N DOCKER
-N SKERRY-FORWARD
-A FORWARD -j DOCKER
-A FORWARD -m comment --comment "a b" -j SKERRY-FORWARD
-A SKERRY-FORWARD -s 10.42.0.0/16 -j ACCEPT
`)
	want := `-D FORWARD -m comment --comment "a b" -j SKERRY-FORWARD
-F SKERRY-FORWARD
-X SKERRY-FORWARD
`
	if got != want {
		t.Errorf("got:\n%s", got)
	}
}
