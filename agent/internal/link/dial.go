package link

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/token"
	"skerry/internal/version"
	"skerry/internal/wire"
)

const (
	// connectTimeout allows three SYNs. Trying afresh finds a link that has
	// come back sooner than TCP's own back-off would.
	connectTimeout = 4 * time.Second
	// exchangeTimeout is ample for a handshake or a request on a bad link.
	exchangeTimeout = 20 * time.Second
)

// errWrongCA means that whatever answered is not this cluster's server.
var errWrongCA = errors.New("its certificate is not from this cluster's CA")

// tlsConfig trusts the servers under the given CAs, and shows proof to them.
func tlsConfig(trusted []*x509.Certificate, proof *tls.Certificate) *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS13, // which hides the node's name from the path
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return proof, nil },
		// The check below replaces the usual one: the name to check is not the name dialled.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			err := verifyServer(state.PeerCertificates, trusted, proof.Leaf, time.Now())
			if errors.As(err, new(x509.UnknownAuthorityError)) || errors.As(err, new(x509.HostnameError)) {
				return errWrongCA
			}
			return err
		},
	}
}

var warnOfDates sync.Once

// verifyServer does not let a clock that is ahead lock the node out: a chain
// also passes if it was good when the cluster issued the node's own certificate.
func verifyServer(chain, trusted []*x509.Certificate, own *x509.Certificate, now time.Time) error {
	verify := func(at time.Time) error {
		_, err := chain[0].Verify(x509.VerifyOptions{
			Roots: certs.Pool(trusted...), Intermediates: certs.Pool(chain[1:]...), DNSName: wire.ServerName, CurrentTime: certs.Under(trusted, at),
		})
		return err
	}
	err := verify(now)
	if certs.OutOfDate(err) != nil && verify(certs.Issued(own)) == nil {
		warnOfDates.Do(func() {
			log.Warnf("The server's certificate %s. It is accepted, since it was valid when this node's was issued. "+
				"If this clock is right, check the server's, and that nobody poses as the server", certs.Dates(certs.OutOfDate(err), now))
		})
		return nil
	}
	return err
}

// route is a way to a server.
type route struct {
	server string // host:port
	via    string // the peer that relays, if any
	dial   func(context.Context) (net.Conn, error)
}

// direct never uses a proxy: the environment's is for image pulls.
func direct(server string) route {
	return route{server: server, dial: func(ctx context.Context) (net.Conn, error) {
		return (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", server)
	}}
}

func (r route) dialTLS(ctx context.Context, config *tls.Config, protocol string) (*tls.Conn, error) {
	plain, err := r.dial(ctx)
	if err != nil {
		return nil, err
	}
	config = config.Clone()
	config.ServerName, _, _ = net.SplitHostPort(r.server)
	config.NextProtos = []string{protocol}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	conn := tls.Client(plain, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		plain.Close()
		return nil, err
	}
	return conn, nil
}

// conversation is a few requests on one connection, which the last may turn
// into a tunnel.
type conversation struct {
	*tls.Conn
	route
	reader *bufio.Reader
	header http.Header // of the last answer
	// info is what the server said to greet, unless it gave a refusal.
	info    *wire.ClusterInfo
	refusal error
}

func (r route) converse(ctx context.Context, config *tls.Config) (*conversation, error) {
	conn, err := r.dialTLS(ctx, config, "http/1.1")
	if err != nil {
		return nil, err
	}
	return &conversation{Conn: conn, reader: bufio.NewReader(conn), route: r}, nil
}

// greet fails if the server cannot serve nodes now, so that another gets its turn.
func (r route) greet(ctx context.Context, config *tls.Config) (*conversation, error) {
	c, err := r.converse(ctx, config)
	if err != nil {
		return nil, err
	}
	c.info, c.refusal = askJSON[wire.ClusterInfo](ctx, c, wire.ClusterRoute, nil, nil)
	if c.refusal != nil && !final(c.refusal) {
		c.NetConn().Close()
		return nil, c.refusal
	}
	return c, nil
}

// ask GETs path, or POSTs body to it, and returns the answer or a *wire.Refusal.
func (c *conversation) ask(ctx context.Context, path string, body any, with *token.Token) ([]byte, error) {
	req, err := c.newRequest(ctx, path, body, with)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { c.NetConn().Close() })()
	if err := errors.Join(c.SetDeadline(time.Now().Add(exchangeTimeout)), req.Write(c)); err != nil {
		return nil, err
	}
	resp, err := http.ReadResponse(c.reader, req)
	if err != nil {
		return nil, err
	}
	c.header = resp.Header
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return nil, c.SetDeadline(time.Time{})
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, wire.MaxMessageBytes))
	switch protocol := resp.Header.Get(wire.ProtocolHeader); {
	case err != nil:
		return nil, err
	case protocol == "" && resp.StatusCode >= http.StatusInternalServerError: // a load balancer with no server behind it
		return nil, errors.New(resp.Status)
	case protocol == "":
		return nil, wire.Refusef(wire.Incompatible, "correct --server", "%s is incompatible: it is not a Skerry server", c.server)
	case protocol != wire.Protocol:
		return nil, wire.Refusef(wire.Incompatible, "run the same release on both",
			"the server's version is incompatible: it speaks protocol %.10q, and this node %s", protocol, wire.Protocol)
	case resp.StatusCode == http.StatusOK:
		return answer, nil
	}
	var refusal wire.Refusal
	if json.Unmarshal(answer, &refusal) != nil || refusal.Reason == "" {
		return nil, fmt.Errorf("it answers %s", resp.Status)
	}
	return nil, &refusal
}

func (c *conversation) newRequest(ctx context.Context, path string, body any, with *token.Token) (*http.Request, error) {
	method, text := http.MethodGet, []byte(nil)
	if body != nil {
		var err error
		if text, err = json.Marshal(body); err != nil {
			return nil, err
		}
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, "https://"+wire.ServerName+path, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	req.Header.Set(wire.ProtocolHeader, wire.Protocol)
	req.Header.Set(wire.KubernetesHeader, version.Get().Kubernetes)
	switch {
	case with == nil:
	case with.IsBootstrap():
		req.Header.Set("Authorization", "Bearer "+with.Secret)
	default:
		req.SetBasicAuth(with.User, with.Secret)
	}
	return req, nil
}

// issuer asks the server for certificates, with a token or by the node's key.
func (c *conversation) issuer(with *token.Token) wire.Issuer {
	return func(ctx context.Context, request wire.NodeRequest) (*wire.NodeCredentials, error) {
		return askJSON[wire.NodeCredentials](ctx, c, wire.JoinRoute, request, with)
	}
}

func askJSON[T any](ctx context.Context, c *conversation, path string, body any, with *token.Token) (*T, error) {
	text, err := c.ask(ctx, path, body, with)
	if err != nil {
		return nil, err
	}
	var answer T
	return &answer, json.Unmarshal(text, &answer)
}

// explain gives an error on the way to a server its cause and fix. The text is
// the same for every attempt, so that it is logged once.
func explain(server string, err error) error {
	var op *net.OpError
	switch {
	case errors.As(err, new(*health.Problem)):
		return err
	case errors.Is(err, errWrongCA):
		return health.Problemf("correct --server; to move this node to another cluster, remove agent/tls from its data directory",
			"%s is not this node's server: %w", server, errWrongCA)
	case certs.OutOfDate(err) != nil:
		return health.Problemf("correct the clock here or on the server; this node keeps trying",
			"the certificate of the server at %s %s", server, certs.Dates(certs.OutOfDate(err), time.Now()))
	case errors.As(err, &op):
		err = op.Err
	}
	return health.Problemf("check that it runs, and that the way to its port is open; this node keeps trying",
		"cannot reach the server at %s: %w", server, err)
}

func refused(err error, reason wire.Reason) bool {
	var refusal *wire.Refusal
	return errors.As(err, &refusal) && refusal.Reason == reason
}

// final reports whether err is a refusal that waiting does not cure.
func final(err error) bool { return errors.As(err, new(*wire.Refusal)) && !refused(err, wire.Busy) }
