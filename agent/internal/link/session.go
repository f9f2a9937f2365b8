//nolint:staticcheck // net/http's own transport would dial once for each of a reconnect's first requests
package link

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/http2"

	"skerry/internal/wire"
)

// Session is one spell of being connected.
type Session struct {
	route
	epoch     string
	ctx       context.Context
	transport *http2.Transport
}

// newSession carries API requests on a connection apart from the tunnel's, so
// that a bulk of logs delays no heartbeat.
func newSession(ctx context.Context, by route, epoch string, config *tls.Config) *Session {
	return &Session{route: by, epoch: epoch, ctx: ctx, transport: &http2.Transport{
		// Heartbeats keep the connection busier than this.
		ReadIdleTimeout: 15 * time.Second,
		PingTimeout:     10 * time.Second,
		DialTLSContext: func(context.Context, string, string, *tls.Config) (net.Conn, error) {
			conn, err := by.dialTLS(ctx, config, http2.NextProtoTLS)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { conn.NetConn().Close() })
			return conn, nil
		},
	}}
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.ctx.Done() }

// Epoch is the server's wire.ClusterInfo.Epoch.
func (s *Session) Epoch() string { return s.epoch }

// RoundTrip sends an API request as the node.
func (s *Session) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Scheme, req.URL.Host, req.Host, req.RequestURI = "https", wire.ServerName, "", ""
	return s.transport.RoundTrip(req)
}
