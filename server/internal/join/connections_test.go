package join

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"
)

type oneConnection struct {
	net.Listener
	conn net.Conn
}

func (l oneConnection) Accept() (net.Conn, error) { return l.conn, nil }

// A busy node's next request often comes between its revocation and the closing.
func TestARefusedRequestDoesNotSpareItsConnection(t *testing.T) {
	set := &connections{open: map[[2]string]*connection{}}
	near, _ := net.Pipe()
	conn, err := listener{oneConnection{conn: near}, set}.Accept()
	if err != nil {
		t.Fatal(err)
	}
	request := (&http.Request{RemoteAddr: conn.RemoteAddr().String()}).
		WithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, conn.LocalAddr()))
	node := identity{"edge", "key"}
	joined, revoked := func(identity) bool { return true }, func(identity) bool { return false }
	closed := func() bool { return errors.Is(conn.SetDeadline(time.Time{}), io.ErrClosedPipe) }

	set.admit(request, node, revoked)
	if set.closeUnless(revoked); closed() {
		t.Fatal("a connection that has yet to join was closed")
	}
	if !set.admit(request, node, joined) || set.admit(request, node, revoked) {
		t.Fatal("admit does not follow the records")
	}
	if set.closeUnless(revoked); !closed() {
		t.Error("a revoked node's connection stays open")
	}
}
