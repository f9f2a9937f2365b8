package peers

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"skerry/internal/gossip"
	"skerry/internal/supervise"
	"skerry/internal/supply"
	"skerry/internal/wire"
)

const (
	// imageUploads is how many blobs a node sends at a time.
	imageUploads = 4
	// directHeadStart keeps traffic off the server where nodes reach each other.
	directHeadStart = time.Second
	bridgeTimeout   = 15 * time.Second

	mostLikely, mostGuessed = 8, 3
)

// Holders picks the nodes to ask for an image: those whose summary claims it,
// in gossip or on their Node, and in case neither is up to date, a few others.
func Holders(name reference.Named, nodes []*corev1.Node, heard []gossip.Peer) (likely, guessed []*corev1.Node) {
	gossiped := map[string]supply.Summary{}
	for _, peer := range heard {
		gossiped[peer.Name] = supply.Summary(peer.Images)
	}
	var importers, others []*corev1.Node
	for _, i := range rand.Perm(len(nodes)) {
		node := nodes[i]
		hasByGossip, importedByGossip := gossiped[node.Name].Claims(name)
		has, imported := supply.Summary(node.Annotations[wire.ImagesAnnotation]).Claims(name)
		switch {
		case imported || importedByGossip:
			importers = append(importers, node)
		case has || hasByGossip:
			others = append(others, node)
		default:
			guessed = append(guessed, node)
		}
	}
	likely = slices.Concat(importers[:min(len(importers), mostLikely)], others[:min(len(others), mostLikely)])
	return likely, guessed[:min(len(guessed), mostGuessed)]
}

// Images returns a node as a supplier. Where it is out of direct reach, server, if not nil, connects the two.
func (p Peers) Images(node *corev1.Node, server http.RoundTripper) supply.Remote {
	ways := []func(context.Context) (net.Conn, error){func(ctx context.Context) (net.Conn, error) { return p.dial(ctx, node) }}
	if server != nil {
		ways = append(ways, func(ctx context.Context) (net.Conn, error) { return p.dialThrough(ctx, server, node) })
	}
	transport := &http.Transport{
		IdleConnTimeout: 10 * time.Second,
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return supervise.Race(ctx, directHeadStart, ways)
		},
	}
	return supply.Remote{Offers: transport, Blobs: transport}
}

func (p Peers) dialThrough(ctx context.Context, server http.RoundTripper, node *corev1.Node) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, bridgeTimeout)
	defer cancel()
	var under net.Conn
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { under = got.Conn }})
	req, err := http.NewRequestWithContext(traced, http.MethodGet, wire.PeerRoute+"?"+url.Values{"node": {node.Name}}.Encode(), nil)
	if err != nil {
		return nil, err
	}
	resp, err := server.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body.Close()
		return nil, fmt.Errorf("the server does not reach node %s: %s", node.Name, resp.Status)
	}
	conn := tls.Client(upgraded{under, resp.Body}, p.clientTLS(node))
	if err := conn.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// upgraded is a connection whose first bytes may be in an answer's buffer.
type upgraded struct {
	net.Conn
	body io.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.body.Read(p) }
