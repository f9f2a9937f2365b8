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

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"skerry/internal/health"
	"skerry/internal/lean"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/server/internal/egress"
	"skerry/server/internal/pki"
	"skerry/server/internal/servers"
	"skerry/server/internal/tokens"
)

// Options configure a Gate.
type Options struct {
	Client    kubernetes.Interface
	Authority *pki.Authority
	Tokens    tokens.Store
	Tunnels   *egress.Tunnels
	Cluster   func() wire.ClusterInfo
	// Servers' nodes have certificates but no record, and use only their own server.
	Servers *servers.Registry
	// Offer is the answer to a machine that would become a server.
	Offer func(ctx context.Context, name string) (servers.Offer, error)
	// Kubernetes is the server's version.
	Kubernetes string
	// Routes are further ones under /skerry/.
	Routes []Route
}

// Route is one that another package serves behind the Gate.
type Route struct {
	// Pattern is as for http.ServeMux.
	Pattern string
	Handler http.Handler
	For     Audience
}

// Audience is who may use a Route.
type Audience int

// Each audience includes those before it.
const (
	// Members are servers, and nodes that have joined.
	Members Audience = iota
	// TokenHolders show a token that would let them join.
	TokenHolders
	Anyone
)

// Gate admits nodes.
type Gate struct {
	Options
	records     *records
	connections *connections
	limiter     *limiter
	// doubts limits how often strangers can make the gate ask the datastore.
	doubts *rate.Limiter
	open   atomic.Bool
	// storeDown is why the datastore cannot be used, if it cannot.
	storeDown atomic.Pointer[error]
}

// identity is who a connection has proved to hold the key of, and whose key
// its certificate says that is.
type identity struct{ node, key string }

// New returns a Gate that turns nodes away until it runs.
func New(o Options) *Gate {
	return &Gate{
		Options:     o,
		records:     newRecords(o.Client),
		connections: &connections{open: map[[2]string]*connection{}},
		limiter:     newLimiter(),
		doubts:      rate.NewLimiter(10, 50),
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
	if !supervise.Until(ctx, g.records.synced) {
		return nil
	}
	g.open.Store(true)
	return supervise.Reconcile(ctx, g.records.changed, time.Minute, health.WarnIfLasting(report), func(ctx context.Context) error {
		g.connections.closeUnless(g.records.allows)
		return g.records.tidy(ctx)
	})
}

// SetStore takes the state of the datastore. Without one, nodes are sent to other servers.
func (g *Gate) SetStore(down error) {
	if down == nil {
		g.storeDown.Store(nil)
	} else if g.storeDown.Swap(&down) == nil {
		g.Tunnels.Close()
	}
}

// closed returns why no node may come in, if none may.
func (g *Gate) closed() error {
	if !g.open.Load() {
		return wire.Refusef(wire.Busy, "wait for it", "the server is starting or stopping")
	}
	if g.storeDown.Load() != nil {
		return wire.Refusef(wire.Busy, "run `skerry status` on the server", "the server has lost its datastore or its quorum")
	}
	return nil
}

// Wrap puts the Gate in front of the API.
func (g *Gate) Wrap(api http.Handler) http.Handler {
	routes, forNodes := g.routes(), lean.Handler(api)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == wire.CARoute || strings.HasPrefix(r.URL.Path, "/skerry/") {
			w.Header().Set(wire.ProtocolHeader, wire.Protocol)
			routes.ServeHTTP(w, r)
			return
		}
		next := api
		// The API server goes on to verify the certificate itself.
		if id, claimed := claim(r); claimed {
			if err := g.admit(r, id); err != nil {
				refuse(w, err)
				return
			}
			next = forNodes
		}
		// It would wait for its time limit, and leave open whether it took effect.
		if g.storeDown.Load() != nil && changesObjects(r) {
			refusal := apierrors.NewServiceUnavailable("this server has lost its datastore or its quorum, and refuses writes; run `skerry status` on it").Status()
			refusal.Kind, refusal.APIVersion = "Status", "v1"
			reply(w, int(refusal.Code), refusal)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// changesObjects leaves out the reviews, which are questions.
func changesObjects(r *http.Request) bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && !strings.HasSuffix(r.URL.Path, "reviews")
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

// NodeOf names the node that called a Route for Members. It is empty for a server.
func NodeOf(r *http.Request) string {
	if id, claimed := claim(r); claimed {
		return id.node
	}
	return ""
}

// admit goes by the key alone, so that a node whose certificate has expired
// can still renew it.
func (g *Gate) admit(r *http.Request, id identity) error {
	if err := g.closed(); err != nil {
		return err
	}
	if id.node == g.Servers.Self.Name && g.Authority.Signed(pki.ClientCA, r.TLS.PeerCertificates[0]) {
		return nil
	}
	if g.connections.admit(r, id, g.records.allows) {
		return nil
	}
	// A revoked node stops its pods, so the word of a cache is not enough.
	if g.Servers.Has(id.node) || !g.doubts.Allow() || !g.records.surelyRevoked(r.Context(), id) {
		return wire.Refusef(wire.Busy, "wait, or if it lasts, run `skerry status` on the server", "the server cannot tell yet whether this node has joined")
	}
	refusal := wire.Refusef(wire.Revoked, "to join again, restart the agent with a valid token",
		"the credentials of node %.63q are revoked: its Node was deleted, or it never joined this cluster", id.node)
	refusal.Lineage = g.Cluster().Lineage
	return refusal
}

func fingerprint(key crypto.PublicKey) (string, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	return digest(der), err
}

func digest(der []byte) string {
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:])
}
