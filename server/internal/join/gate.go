// Package join admits nodes. It stands in front of the API server: it serves
// the routes by which nodes join and connect, and since Kubernetes cannot
// revoke a certificate, it checks each node's against the record of its join.
package join

import (
	"context"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/server/internal/egress"
	"skerry/server/internal/pki"
	"skerry/server/internal/tokens"
)

// Options configure a Gate.
type Options struct {
	Client    kubernetes.Interface
	Authority *pki.Authority
	Tokens    tokens.Store
	Tunnels   *egress.Tunnels
	Cluster   wire.ClusterInfo
	// OwnNode is the server's name. Its node has certificates but no record.
	OwnNode string
	// Kubernetes is the server's version.
	Kubernetes string
}

// Gate admits nodes.
type Gate struct {
	Options
	records     *records
	connections *connections
	limiter     *limiter
	open        atomic.Bool
}

// identity is who a connection has proved to hold the key of, and whose key
// its certificate says that is.
type identity struct{ node, key string }

// New returns a Gate that turns nodes away until it runs.
func New(o Options) *Gate {
	return &Gate{
		Options:     o,
		records:     &records{client: o.Client, changed: supervise.NewTrigger(), reserved: map[string]time.Time{}},
		connections: &connections{open: map[[2]string]*connection{}},
		limiter:     newLimiter(),
	}
}

// Watch must be called before the API server starts.
func (g *Gate) Watch(factory informers.SharedInformerFactory) { g.records.watch(factory) }

// Listen wraps the API server's listener.
func (g *Gate) Listen(l net.Listener) net.Listener { return listener{l, g.connections} }

// Run lets nodes in, and acts on deleted ones, until ctx ends.
func (g *Gate) Run(ctx context.Context, report func(error)) error {
	defer g.Tunnels.Close()
	defer g.open.Store(false)
	for !g.records.synced() {
		if !supervise.Sleep(ctx, 10*time.Millisecond) {
			return nil
		}
	}
	g.open.Store(true)
	return supervise.Reconcile(ctx, g.records.changed, time.Minute, health.WarnIfLasting(report), func(ctx context.Context) error {
		g.connections.closeUnless(g.records.allows)
		return g.records.tidy(ctx)
	})
}

// Wrap puts the Gate in front of the API.
func (g *Gate) Wrap(api http.Handler) http.Handler {
	routes := g.routes()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == wire.CARoute || strings.HasPrefix(r.URL.Path, "/skerry/") {
			w.Header().Set(wire.ProtocolHeader, wire.Protocol)
			routes.ServeHTTP(w, r)
			return
		}
		// The API server goes on to verify the certificate itself.
		if id, claimed := claim(r); claimed {
			if err := g.admit(r, id); err != nil {
				refuse(w, err)
				return
			}
		}
		api.ServeHTTP(w, r)
	})
}

// claim returns the node that a request's certificate names. The handshake has
// proved the key, but nothing yet the name.
func claim(r *http.Request) (id identity, claimed bool) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return id, false
	}
	c := r.TLS.PeerCertificates[0]
	id.node, claimed = strings.CutPrefix(c.Subject.CommonName, wire.NodeUser(""))
	id.key = digest(c.RawSubjectPublicKeyInfo)
	return id, claimed
}

// admit goes by the key alone, so that a node whose certificate has expired
// can still renew it.
func (g *Gate) admit(r *http.Request, id identity) error {
	if !g.open.Load() {
		return starting()
	}
	if id.node == g.OwnNode && g.Authority.Signed(pki.ClientCA, r.TLS.PeerCertificates[0]) {
		return nil
	}
	if g.connections.admit(r, id, g.records.allows) {
		return nil
	}
	return wire.Refusef(wire.Revoked, "to join again, restart the agent with a valid token",
		"the credentials of node %.63q are revoked: its Node was deleted, or it never joined this cluster", id.node)
}

func starting() error {
	return wire.Refusef(wire.Busy, "wait for it", "the server is starting or stopping")
}

func fingerprint(key crypto.PublicKey) (string, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	return digest(der), err
}

func digest(der []byte) string {
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:])
}
