package gossip

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/memberlist"
)

// piped takes the streams that a test gives it.
type piped struct {
	memberlist.NodeAwareTransport
	streams chan net.Conn
}

func newPiped() piped {
	return piped{new(memberlist.MockNetwork).NewTransport("self"), make(chan net.Conn)}
}

func (p piped) StreamCh() <-chan net.Conn { return p.streams }

func (p piped) call() net.Conn {
	ours, theirs := net.Pipe()
	p.streams <- theirs
	return ours
}

func TestStreamsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := newPiped()
		transport := limit(inner)
		defer transport.stop()
		var last net.Conn
		for range maxStreams {
			inner.call()
			last = <-transport.StreamCh()
		}
		if _, err := inner.call().Read(make([]byte, 1)); err != io.EOF {
			t.Errorf("a stream too many got %v", err)
		}
		last.Close()
		caller := inner.call()
		defer caller.Close()
		go func() { _, _ = caller.Write(make([]byte, 2*maxStreamBytes)) }()
		if n, _ := io.Copy(io.Discard, <-transport.StreamCh()); n != maxStreamBytes {
			t.Errorf("read %d bytes", n)
		}
	})
}

func TestAFullPoolTakesOnlyThoseItKnows(t *testing.T) {
	m := newMembers(func() {})
	m.reset(Local{Node: "self"})
	for i := range maxPeers {
		m.NotifyJoin(&memberlist.Node{Name: fmt.Sprint(i, "@a")})
	}
	for name, taken := range map[string]bool{"1@a": true, "self@a": true, "new@a": false} {
		if err := m.NotifyAlive(&memberlist.Node{Name: name}); (err == nil) != taken {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzStreamWithNoKey(f *testing.F) {
	inner, m := newPiped(), newMembers(func() {})
	m.reset(Local{Node: "self"})
	c := memberlist.DefaultWANConfig()
	c.Name, c.SecretKey, c.Transport, c.Events, c.Logger = "self@a", bytes.Repeat([]byte{1}, KeySize), limit(inner), m, log.New(io.Discard, "", 0)
	list, err := memberlist.Create(c)
	if err != nil {
		f.Fatal(err)
	}
	defer func() { _ = list.Shutdown() }()
	f.Add(append([]byte("\x0a\x00\x00\x00\x20\x01"), make([]byte, 31)...))
	f.Add([]byte("\xf4\x01a\x06\x83\xa5Nodes\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		caller := inner.call()
		go func() { _, _ = io.Copy(io.Discard, caller) }()
		_, _ = caller.Write(data) // it may hang up
		caller.Close()
		if peers := m.list(); len(peers) > 0 {
			t.Errorf("it took %+v", peers)
		}
	})
}
