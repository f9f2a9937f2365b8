package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"time"

	"skerry/internal/supervise"
	"skerry/internal/tunnel"
	"skerry/internal/wire"
)

const forwardTimeout = 3 * time.Second

// errNotHere means that a server does not have the node's tunnel.
var errNotHere = errors.New("the node is not connected")

// Peers are the other servers. A node keeps one tunnel, to one server, which
// lends it to the rest.
type Peers struct {
	// Addresses returns their host:port.
	Addresses func() []string
	TLS       *tls.Config
}

// dial asks them all at once.
func (p Peers) dial(ctx context.Context, node, address string) (net.Conn, error) {
	var attempts []func(context.Context) (net.Conn, error)
	refusals := make(chan error, 1)
	for _, server := range p.Addresses() {
		attempts = append(attempts, func(ctx context.Context) (net.Conn, error) {
			conn, err := p.forward(ctx, server, node, address)
			if err != nil && !errors.Is(err, errNotHere) {
				select {
				case refusals <- err:
				default:
				}
			}
			return conn, err
		})
	}
	conn, err := supervise.Race(ctx, 0, attempts)
	switch {
	case err == nil:
		return conn, nil
	case len(refusals) > 0:
		return nil, <-refusals
	}
	return nil, errNotHere
}

// forward makes a tunnel for one connection. The API server pools those, and
// only a tunnel's pings would tell it that the lender has died.
func (p Peers) forward(ctx context.Context, server, node, address string) (net.Conn, error) {
	dialer, err := p.borrow(ctx, server, node)
	if err != nil {
		return nil, errNotHere
	}
	stream, err := dialer.Dial(ctx, address)
	if err != nil {
		dialer.Close()
		return nil, err
	}
	return onlyStream{stream, dialer}, nil
}

func (p Peers) borrow(ctx context.Context, server, node string) (*tunnel.Dialer, error) {
	ctx, cancel := context.WithTimeout(ctx, forwardTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: p.TLS}).DialContext(ctx, "tcp", server)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	reader := bufio.NewReader(conn)
	if lent := request(conn, reader, node); !stop() || !lent {
		conn.Close()
		return nil, errNotHere
	}
	return tunnel.NewDialer(tunnel.Conn{Conn: conn, Reader: reader})
}

func request(conn net.Conn, reader *bufio.Reader, node string) (lent bool) {
	req := &http.Request{
		Method: http.MethodGet, Header: http.Header{wire.ProtocolHeader: {wire.Protocol}},
		URL: &url.URL{Host: wire.ServerName, Path: wire.ForwardRoute, RawQuery: url.Values{"node": {node}}.Encode()},
	}
	if req.Write(conn) != nil {
		return false
	}
	resp, err := http.ReadResponse(reader, req)
	return err == nil && resp.StatusCode == http.StatusSwitchingProtocols
}

// onlyStream takes its tunnel with it.
type onlyStream struct {
	net.Conn
	dialer *tunnel.Dialer
}

func (s onlyStream) Close() error { return s.dialer.Close() }

// Lend serves wire.ForwardRoute to a caller that has proved to be a server.
func (t *Tunnels) Lend(w http.ResponseWriter, r *http.Request) {
	node := r.URL.Query().Get("node")
	if !t.Connected(node) {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if conn, err := tunnel.Upgrade(w); err == nil {
		defer conn.Close()
		_ = tunnel.ServeWith(r.Context(), conn, func(address string) (net.Conn, error) { return t.dialHere(r.Context(), node, address) })
	}
}
