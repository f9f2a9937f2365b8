package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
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

func (p Peers) forward(ctx context.Context, server, node, address string) (net.Conn, error) {
	conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: forwardTimeout}, Config: p.TLS}).DialContext(ctx, "tcp", server)
	if err != nil {
		return nil, errNotHere
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	reader := bufio.NewReader(conn)
	if err = request(conn, reader, node, address); !stop() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return bufferedConn{conn, reader}, nil
}

func request(conn net.Conn, reader *bufio.Reader, node, address string) error {
	req := &http.Request{
		Method: http.MethodGet, Header: http.Header{wire.ProtocolHeader: {wire.Protocol}},
		URL: &url.URL{Host: wire.ServerName, Path: wire.ForwardRoute, RawQuery: url.Values{"node": {node}, "address": {address}}.Encode()},
	}
	if req.Write(conn) != nil {
		return errNotHere
	}
	resp, err := http.ReadResponse(reader, req)
	switch {
	case err == nil && resp.StatusCode == http.StatusSwitchingProtocols:
		return nil
	case err == nil && resp.StatusCode == http.StatusBadGateway:
		why, _ := io.ReadAll(io.LimitReader(resp.Body, 1024))
		return errors.New(string(why))
	}
	return errNotHere
}

type bufferedConn struct {
	net.Conn
	reader io.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// Lend serves wire.ForwardRoute to a caller that has proved to be a server.
func (t *Tunnels) Lend(w http.ResponseWriter, r *http.Request) {
	target, err := t.dialHere(r.Context(), r.URL.Query().Get("node"), r.URL.Query().Get("address"))
	if errors.Is(err, errNotHere) {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		_, _ = io.WriteString(w, err.Error())
		return
	}
	defer target.Close()
	if conn, err := tunnel.Upgrade(w); err == nil {
		defer conn.Close()
		tunnel.Splice(conn.Conn, target) // the caller sent nothing before the answer
	}
}
