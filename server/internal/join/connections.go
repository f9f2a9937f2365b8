package join

import (
	"net"
	"net/http"
	"sync"
)

// connections knows which node each open connection belongs to, so that a
// revocation also ends the watches and tunnels that are already under way.
type connections struct {
	mu   sync.Mutex                // guards open and its entries' owners
	open map[[2]string]*connection // by local and remote address
}

type connection struct {
	net.Conn
	set   *connections
	owner identity
}

func key(local net.Addr, remote string) [2]string { return [2]string{local.String(), remote} }

func (c *connection) Close() error {
	c.set.mu.Lock()
	if k := key(c.LocalAddr(), c.RemoteAddr().String()); c.set.open[k] == c {
		delete(c.set.open, k)
	}
	c.set.mu.Unlock()
	return c.Conn.Close()
}

type listener struct {
	net.Listener
	set *connections
}

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn, set: l.set}
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	l.set.open[key(conn.LocalAddr(), conn.RemoteAddr().String())] = c
	return c, nil
}

// admit reports whether a node is allowed, and if so notes that the request's
// connection is that node's. As one step, it leaves no moment in which a
// revocation misses the connection.
func (s *connections) admit(r *http.Request, id identity, allowed func(identity) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !allowed(id) {
		return false
	}
	if c := s.open[key(r.Context().Value(http.LocalAddrContextKey).(net.Addr), r.RemoteAddr)]; c != nil {
		c.owner = id
	}
	return true
}

// closeUnless closes the connections of nodes that are no longer allowed.
func (s *connections) closeUnless(allowed func(identity) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for k, c := range s.open {
		if c.owner != (identity{}) && !allowed(c.owner) {
			c.Conn.Close()
			delete(s.open, k)
		}
	}
}
