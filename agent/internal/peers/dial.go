package peers

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/internal/supervise"
)

const (
	dialTimeout = 4 * time.Second
	relayAnswer = "HTTP/1.1 101 Switching Protocols\r\n\r\n"
)

func (p Peers) clientTLS(node *corev1.Node) *tls.Config {
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return p.Identity.Client().Load() },
		// The check below replaces the usual one: it goes by the node's name.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := verify(state, p.Identity.NodeCA(), x509.ExtKeyUsageServerAuth); err != nil {
				return err
			}
			found, err := p.member(state.PeerCertificates[0])
			if err == nil && found.Name != node.Name {
				err = errors.New("another node answers at that address")
			}
			return err
		},
	}
}

// dial tries all of a node's addresses at once.
func (p Peers) dial(ctx context.Context, node *corev1.Node) (net.Conn, error) {
	dialer := tls.Dialer{Config: p.clientTLS(node)}
	var attempts []func(context.Context) (net.Conn, error)
	for _, address := range addresses(node) {
		attempts = append(attempts, func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, "tcp", address.String()) })
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return supervise.Race(ctx, 100*time.Millisecond, attempts)
}

// Relay returns a connection to a server, by way of node.
func (p Peers) Relay(ctx context.Context, node *corev1.Node) (net.Conn, error) {
	conn, err := p.dial(ctx, node)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	answer := make([]byte, len(relayAnswer))
	_, err = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: peer\r\n\r\n", relayRoute)
	if err = errors.Join(err, conn.SetReadDeadline(time.Now().Add(2*dialTimeout))); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	if !stop() || err != nil || string(answer) != relayAnswer {
		conn.Close()
		return nil, fmt.Errorf("node %s has no link to lend", node.Name)
	}
	return conn, conn.SetReadDeadline(time.Time{})
}
