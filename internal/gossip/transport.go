package gossip

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

// memberlist buffers up to 20 MiB of each of any number of streams before it
// knows whether the caller has the key.
const (
	maxStreams = 16
	// maxStreamBytes holds the state of a thousand nodes.
	maxStreamBytes = 1 << 20
)

// limited is a transport that bounds the streams that it takes, and what is read from any.
type limited struct {
	memberlist.NodeAwareTransport
	streams chan net.Conn
	stop    func()
}

func limit(inner memberlist.NodeAwareTransport) *limited {
	ctx, stop := context.WithCancel(context.Background())
	t := &limited{inner, make(chan net.Conn), stop}
	go t.admit(ctx)
	return t
}

func (t *limited) admit(ctx context.Context) {
	open := make(chan struct{}, maxStreams)
	for {
		var conn net.Conn
		select {
		case conn = <-t.NodeAwareTransport.StreamCh():
		case <-ctx.Done():
			return
		}
		select {
		case open <- struct{}{}:
		default:
			conn.Close() // a node tries again, or hears the news by UDP
			continue
		}
		select {
		case t.streams <- newStream(conn, func() { <-open }):
		case <-ctx.Done():
			conn.Close()
		}
	}
}

func (t *limited) StreamCh() <-chan net.Conn { return t.streams }

func (t *limited) DialAddressTimeout(address memberlist.Address, timeout time.Duration) (net.Conn, error) {
	conn, err := t.NodeAwareTransport.DialAddressTimeout(address, timeout)
	if err != nil {
		return nil, err
	}
	return newStream(conn, func() {}), nil
}

// Shutdown goes on admitting until the listener has ended, which may be handing over a stream.
func (t *limited) Shutdown() error {
	defer t.stop()
	return t.NodeAwareTransport.Shutdown()
}

type stream struct {
	net.Conn
	reader io.Reader
	closed func()
}

func newStream(conn net.Conn, closed func()) net.Conn {
	return &stream{conn, io.LimitReader(conn, maxStreamBytes), sync.OnceFunc(closed)}
}

func (s *stream) Read(p []byte) (int, error) { return s.reader.Read(p) }

func (s *stream) Close() error {
	defer s.closed()
	return s.Conn.Close()
}
