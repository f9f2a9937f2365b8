package gossip

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/memberlist"
)

func TestHintsFitTheirLimit(t *testing.T) {
	for length := range 300 {
		servers := slices.Repeat([]string{strings.Repeat("a", length) + ":6443"}, 12)
		text := encode(Hints{Linked: true, Servers: servers, Images: strings.Repeat("i", 258)})
		if got := decode(text); len(text) > memberlist.MetaMaxSize || !got.Linked || len(got.Servers) == 0 || got.Servers[0] != servers[0] {
			t.Fatalf("names of %d bytes: %d bytes decode to %+v", length, len(text), got)
		}
	}
	if got := decode([]byte(`{"v":2,"linked":true}`)); got.Linked {
		t.Error("hints of a newer version were used")
	}
}

func TestAMovedNodeStaysAlive(t *testing.T) {
	m := newMembers(func() {})
	m.reset(Local{Node: "self"})
	old := &memberlist.Node{Name: "a@10.0.0.1", Addr: net.IPv4(10, 0, 0, 1)}
	m.NotifyJoin(&memberlist.Node{Name: "self@10.0.0.9", Addr: net.IPv4(10, 0, 0, 9)})
	m.NotifyJoin(old)
	m.NotifyJoin(&memberlist.Node{Name: "a@10.0.0.2", Addr: net.IPv4(10, 0, 0, 2)})
	m.NotifyLeave(old)
	if peers := m.list(); len(peers) != 1 || !peers[0].Alive || peers[0].Address.String() != "10.0.0.2" {
		t.Errorf("got %+v", peers)
	}
}

// memberlist has no news of an address that it never saw die.
func TestANodeThatMovesBackStaysAlive(t *testing.T) {
	m := newMembers(func() {})
	m.reset(Local{Node: "self"})
	brief := &memberlist.Node{Name: "a@10.0.0.2", Addr: net.IPv4(10, 0, 0, 2)}
	m.NotifyJoin(&memberlist.Node{Name: "a@10.0.0.1", Addr: net.IPv4(10, 0, 0, 1)})
	m.NotifyJoin(brief)
	m.NotifyLeave(brief)
	if peers := m.list(); len(peers) != 1 || !peers[0].Alive || peers[0].Address.String() != "10.0.0.1" {
		t.Errorf("got %+v", peers)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(Hints{Servers: []string{"a:1"}}))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got := decode(text); len(got.Servers) > maxServers {
			t.Errorf("got %d servers", len(got.Servers))
		}
	})
}
