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

// assign notes whose connection carried a request.
func (s *connections) assign(r *http.Request, owner identity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.open[key(r.Context().Value(http.LocalAddrContextKey).(net.Addr), r.RemoteAddr)]; c != nil {
		c.owner = owner
	}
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
