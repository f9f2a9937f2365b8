// Package egress carries the API server's own connections, to kubelets, pods,
// webhooks and aggregated APIs, through the tunnels that nodes hold open.
package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"skerry/internal/supervise"
	"skerry/internal/tunnel"
)

// reconnectWait covers the moment in which nodes come back after a restart.
const reconnectWait = 6 * time.Second

// Tunnels holds each connected node's tunnel.
type Tunnels struct {
	Peers Peers

	byNode sync.Map // of name to *tunnel.Dialer
}

// Serve makes conn the node's tunnel, in place of any other, until it ends.
func (t *Tunnels) Serve(node string, conn tunnel.Conn) {
	dialer, err := tunnel.NewDialer(conn)
	if err != nil {
		return
	}
	if old, ok := t.byNode.Swap(node, dialer); ok {
		old.(*tunnel.Dialer).Close()
	}
	<-dialer.Done()
	t.byNode.CompareAndDelete(node, dialer)
}

// Connected reports whether the node has a tunnel.
func (t *Tunnels) Connected(node string) bool {
	_, ok := t.byNode.Load(node)
	return ok
}

// Close ends every tunnel, so that nodes know at once that the server is going.
func (t *Tunnels) Close() {
	for _, dialer := range t.byNode.Range {
		go dialer.(*tunnel.Dialer).Close() // closing TLS may wait for a dead peer
	}
}

func (t *Tunnels) dial(ctx context.Context, node, address string) (net.Conn, error) {
	waiting, cancel := context.WithTimeout(ctx, reconnectWait)
	defer cancel()
	for {
		conn, err := t.dialHere(ctx, node, address)
		if errors.Is(err, errNotHere) {
			conn, err = t.Peers.dial(ctx, node, address)
		}
		if !errors.Is(err, errNotHere) {
			return conn, err
		}
		if !supervise.Sleep(waiting, 100*time.Millisecond) {
			return nil, fmt.Errorf("node %s is not connected to a server; run `skerry status` on it", node)
		}
	}
}

func (t *Tunnels) dialHere(ctx context.Context, node, address string) (net.Conn, error) {
	dialer, ok := t.byNode.Load(node)
	if !ok {
		return nil, errNotHere
	}
	conn, err := dialer.(*tunnel.Dialer).Dial(ctx, address)
	if err != nil {
		return nil, fmt.Errorf("through the tunnel of node %s: %w", node, err)
	}
	return conn, nil
}
