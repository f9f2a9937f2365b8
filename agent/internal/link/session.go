//nolint:staticcheck // net/http's own transport would dial once for each of a reconnect's first requests
package link

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/http2"

	"skerry/internal/clock"
	"skerry/internal/version"
	"skerry/internal/wire"
)

// Session is one spell of being connected.
type Session struct {
	route
	epoch     string
	clock     *clock.Remote
	ctx       context.Context
	transport http.RoundTripper
	// bulk carries downloads, each on a connection of its own.
	bulk *http.Transport
}

// newSession carries API requests on a connection apart from the tunnel's, so
// that a bulk of logs delays no heartbeat.
func newSession(ctx context.Context, by route, epoch string, server *clock.Remote, config *tls.Config) *Session {
	dial := func(protocol string) (net.Conn, error) {
		conn, err := by.dialTLS(ctx, config, protocol)
		if err != nil {
			return nil, err
		}
		return sessionConn{conn, context.AfterFunc(ctx, func() { conn.NetConn().Close() })}, nil
	}
	return &Session{
		route: by, epoch: epoch, clock: server, ctx: ctx,
		transport: &http2.Transport{
			// Heartbeats keep the connection busier than this.
			ReadIdleTimeout: 15 * time.Second,
			PingTimeout:     10 * time.Second,
			DialTLSContext:  func(context.Context, string, string, *tls.Config) (net.Conn, error) { return dial(http2.NextProtoTLS) },
		},
		bulk: &http.Transport{
			IdleConnTimeout: 10 * time.Second,
			DialTLSContext:  func(context.Context, string, string) (net.Conn, error) { return dial("http/1.1") },
		},
	}
}

// sessionConn is a connection that ends with its session.
type sessionConn struct {
	*tls.Conn
	forget func() bool
}

func (c sessionConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.ctx.Done() }

// Epoch is the server's wire.ClusterInfo.Epoch.
func (s *Session) Epoch() string { return s.epoch }

// ServerTime is what the server's clock reads.
func (s *Session) ServerTime() time.Time { return s.clock.Now() }

// RoundTrip sends an API request as the node.
func (s *Session) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.transport.RoundTrip(toServer(req))
	if err == nil {
		s.clock.Note(resp.Header)
	}
	return resp, err
}

func toServer(req *http.Request) *http.Request {
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host, req.Host, req.RequestURI = "https", wire.ServerName, "", ""
	return req
}

// RoundTrip sends the node's server a request for one of Skerry's own routes,
// as soon as there is a session. However long the answer, it delays no heartbeat.
func (l *Link) RoundTrip(req *http.Request) (*http.Response, error) {
	session, err := l.Await(req.Context())
	if err != nil {
		return nil, err
	}
	req = toServer(req)
	req.Header.Set(wire.ProtocolHeader, wire.Protocol)
	req.Header.Set(wire.KubernetesHeader, version.Get().Kubernetes)
	return session.bulk.RoundTrip(req)
}
