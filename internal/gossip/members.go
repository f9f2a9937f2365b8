package gossip

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	corev1 "k8s.io/api/core/v1"

	"skerry/internal/wire"
)

// Hints are what a node says about itself.
type Hints struct {
	// Linked is whether it reaches a server by itself.
	Linked bool `json:"linked,omitempty"`
	// Servers are the host:port addresses at which it knows servers.
	Servers []string `json:"servers,omitempty"`
	// Images is a summary of those that it shares.
	Images string `json:"images,omitempty"`
}

// Peer is another node, as gossip sees it.
type Peer struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	Alive   bool       `json:"alive"`
	Since   time.Time  `json:"since"`
	Hints
}

const (
	hintsVersion = 1
	maxServers   = 8
	maxPeers     = 2000
	// forgetAfter keeps deleted nodes from piling up.
	forgetAfter = 24 * time.Hour
)

type message struct {
	Version int `json:"v"`
	Hints
}

// encode gives up the images before any server, since a Node carries them too.
func encode(h Hints) []byte {
	for h.Servers = h.Servers[:min(len(h.Servers), maxServers)]; ; {
		switch text, _ := json.Marshal(message{hintsVersion, h}); {
		case len(text) <= memberlist.MetaMaxSize:
			return text
		case h.Images != "":
			h.Images = ""
		default:
			h.Servers = h.Servers[:len(h.Servers)-1]
		}
	}
}

// decode drops what it does not understand.
func decode(text []byte) Hints {
	var m message
	if json.Unmarshal(text, &m) != nil || m.Version != hintsVersion {
		return Hints{}
	}
	m.Servers = slices.DeleteFunc(m.Servers[:min(len(m.Servers), maxServers)], func(server string) bool {
		_, _, err := net.SplitHostPort(server)
		return err != nil
	})
	return m.Hints
}

// members is memberlist's delegate.
type members struct {
	changed func()

	mu   sync.Mutex // guards the rest
	self string
	said []byte
	// peers has an entry for each address that a node has had.
	peers map[string]Peer
}

func newMembers(changed func()) *members { return &members{changed: changed} }

func (m *members) reset(local Local) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.self, m.said, m.peers = local.Node, encode(local.Hints), map[string]Peer{}
}

// say reports whether the hints are new.
func (m *members) say(h Hints) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.said
	m.said = encode(h)
	return !bytes.Equal(before, m.said)
}

func (m *members) list() []Peer {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.peers, func(_ string, p Peer) bool { return !p.Alive && time.Since(p.Since) > forgetAfter })
	all := slices.SortedFunc(maps.Values(m.peers), func(a, b Peer) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), aliveFirst(a, b), b.Since.Compare(a.Since))
	})
	// A node that has moved dies at its old address only some time later.
	return slices.CompactFunc(all, func(a, b Peer) bool { return a.Name == b.Name })
}

func aliveFirst(a, b Peer) int {
	switch {
	case a.Alive == b.Alive:
		return 0
	case a.Alive:
		return -1
	default:
		return 1
	}
}

func (m *members) note(node *memberlist.Node, alive bool) {
	name, _, _ := strings.Cut(node.Name, "@")
	ip, _ := netip.AddrFromSlice(node.Addr)
	peer := Peer{Name: name, Address: ip.Unmap(), Alive: alive, Since: time.Now(), Hints: decode(node.Meta)}
	defer m.changed()
	m.mu.Lock()
	defer m.mu.Unlock()
	if name == m.self {
		return
	}
	if old, known := m.peers[node.Name]; known && old.Alive == alive {
		peer.Since = old.Since
	}
	m.peers[node.Name] = peer
}

// NotifyAlive keeps further nodes out of a full pool.
func (m *members) NotifyAlive(node *memberlist.Node) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.peers[node.Name]; !known && len(m.peers) >= maxPeers && !strings.HasPrefix(node.Name, m.self+"@") {
		return errors.New("the pool is full")
	}
	return nil
}

func (m *members) NotifyJoin(node *memberlist.Node)   { m.note(node, true) }
func (m *members) NotifyUpdate(node *memberlist.Node) { m.note(node, true) }
func (m *members) NotifyLeave(node *memberlist.Node)  { m.note(node, false) }

func (m *members) NodeMeta(int) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.said
}

func (*members) NotifyMsg([]byte)                {}
func (*members) GetBroadcasts(int, int) [][]byte { return nil }
func (*members) LocalState(bool) []byte          { return nil }
func (*members) MergeRemoteState([]byte, bool)   {}

// Addresses lists where nodes gossip.
func Addresses(nodes []*corev1.Node) (ips []netip.Addr) {
	for _, node := range nodes {
		for _, ip := range wire.HostAddresses(node) {
			if ip.Is4() {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}
