// Package gossip spreads hints between nodes: who is alive, where the servers
// are, and who has which image. Nothing depends on them getting through, and
// nothing trusts them.
package gossip

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
	"k8s.io/apimachinery/pkg/util/sets"

	"skerry/internal/health"
	"skerry/internal/supervise"
)

// Port is for both TCP and UDP.
const Port = 7946

// KeySize is the size of the AES key that encrypts gossip.
const KeySize = 32

// Local is this node's part in the pool. It is asked for anew each round.
type Local struct {
	Node string
	IP   netip.Addr
	// Key is nil while this node should stay out of the pool.
	Key   []byte
	Hints Hints
	// Others are the addresses of the other nodes.
	Others []netip.Addr
}

// Pool is this node's view of the others.
type Pool struct {
	local   func() Local
	wake    supervise.Trigger
	members *members

	running atomic.Pointer[memberlist.Memberlist]

	// Only Run uses these.
	key       []byte
	strangers []netip.Addr
	backoff   supervise.Backoff
	nextMeet  time.Time
}

// New returns a pool that calls changed when it has heard something new.
func New(local func() Local, changed func()) *Pool {
	return &Pool{
		local: local, wake: supervise.NewTrigger(), members: newMembers(changed),
		backoff: supervise.Backoff{Min: 2 * time.Second, Max: 2 * time.Minute},
	}
}

// Wake has the pool look at Local now.
func (p *Pool) Wake() { p.wake.Fire() }

// Peers lists the nodes that this one has heard of, by name.
func (p *Pool) Peers() []Peer { return p.members.list() }

// Ping reports whether a node answers just now, whatever the pool thinks of it.
func (p *Pool) Ping(node string) bool {
	list, peers := p.running.Load(), p.Peers()
	i := slices.IndexFunc(peers, func(peer Peer) bool { return peer.Name == node })
	if list == nil || i < 0 {
		return false
	}
	_, err := list.Ping(memberName(node, peers[i].Address), net.UDPAddrFromAddrPort(netip.AddrPortFrom(peers[i].Address, Port)))
	return err == nil
}

// memberName has the address in it, because memberlist refuses a known name at a new one.
func memberName(node string, ip netip.Addr) string { return node + "@" + ip.String() }

// Run gossips until ctx ends.
func (p *Pool) Run(ctx context.Context, report func(error)) error {
	defer p.stop()
	return supervise.Reconcile(ctx, p.wake, 5*time.Second, report, func(context.Context) error {
		local := p.local()
		if !bytes.Equal(local.Key, p.key) {
			p.stop()
			if err := p.start(local); err != nil {
				return health.Warning(health.Problemf("free port 7946; the node works without it", "cannot gossip: %w", err))
			}
		}
		if list := p.running.Load(); list != nil {
			if p.members.say(local.Hints) {
				_ = list.UpdateNode(time.Millisecond) // it is sent whether or not we wait
			}
			p.meet(list, local)
		}
		return nil
	})
}

func (p *Pool) start(local Local) error {
	if local.Key == nil {
		return nil
	}
	// The WAN timings suit slow links, and cost a few MB a day.
	c := memberlist.DefaultWANConfig()
	c.Name = memberName(local.Node, local.IP)
	c.BindPort, c.AdvertisePort, c.AdvertiseAddr = Port, Port, local.IP.String()
	c.SecretKey = local.Key
	c.PushPullInterval = 5 * time.Minute
	c.SuspicionMult, c.SuspicionMaxTimeoutMult = 2, 3
	c.UDPBufferSize = 1200
	c.EnableCompression = false // its tables cost more than small messages save
	c.Delegate, c.Events, c.Alive, c.Logger = p.members, p.members, p.members, log.New(io.Discard, "", 0)
	p.members.reset(local)
	sockets, err := memberlist.NewNetTransport(&memberlist.NetTransportConfig{BindAddrs: []string{c.BindAddr}, BindPort: Port, Logger: c.Logger})
	if err != nil {
		return err
	}
	c.Transport = limit(sockets)
	list, err := memberlist.Create(c)
	if err != nil {
		return errors.Join(err, c.Transport.Shutdown())
	}
	p.running.Store(list)
	p.key = local.Key
	return nil
}

func (p *Pool) stop() {
	if list := p.running.Swap(nil); list != nil {
		_ = list.Shutdown() // it only logs
	}
	p.key = nil
}

// meet introduces this node to a few that it does not see, which also heals a
// split pool. Those behind NAT never answer, so it backs off.
func (p *Pool) meet(list *memberlist.Memberlist, local Local) {
	seen := sets.New(local.IP)
	for _, peer := range p.Peers() {
		if peer.Alive {
			seen.Insert(peer.Address)
		}
	}
	strangers := slices.DeleteFunc(slices.Clone(local.Others), seen.Has)
	if !sets.New(p.strangers...).HasAll(strangers...) {
		p.backoff.Reset()
		p.nextMeet = time.Time{}
	}
	p.strangers = strangers
	if len(strangers) == 0 || time.Now().Before(p.nextMeet) {
		return
	}
	p.nextMeet = time.Now().Add(p.backoff.Next())
	for _, i := range rand.Perm(len(strangers))[:min(len(strangers), 3)] {
		go func() { _, _ = list.Join([]string{netip.AddrPortFrom(strangers[i], Port).String()}) }()
	}
}
