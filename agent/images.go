package agent

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skerry/agent/internal/link"
	"skerry/agent/internal/peers"
	"skerry/airgap/images"
	"skerry/internal/supervise"
	"skerry/internal/supply"
	"skerry/internal/wire"
)

// depots puts the server's first, since it speaks for the cluster. A server's own node reads it from disk.
func (n *node) depots() []images.Depot {
	local := images.Depot{Name: "local", Supplier: supply.Depot(n.DataDir.Depot())}
	if n.Issue != nil {
		return []images.Depot{local}
	}
	return []images.Depot{{Name: "server", Remote: true, Supplier: supply.Remote{Offers: ifConnected{n.link}, Blobs: n.link}}, local}
}

// ifConnected sends a small request beside the API's, and does not wait for a link that is down.
type ifConnected struct{ link *link.Link }

func (c ifConnected) RoundTrip(req *http.Request) (*http.Response, error) {
	if !c.link.Status().Connected {
		return nil, supply.ErrOffline
	}
	session, err := c.link.Await(req.Context())
	if err != nil {
		return nil, err
	}
	return session.RoundTrip(req)
}

// holders picks the nodes to ask for an image.
func (n *node) holders(name reference.Named) (likely, others []images.Node) {
	var server http.RoundTripper
	if n.link.Status().Connected {
		server = n.link
	}
	reach := func(nodes []*corev1.Node) (reached []images.Node) {
		for _, node := range nodes {
			reached = append(reached, images.Node{Name: node.Name, Supplier: n.peers().Images(node, server)})
		}
		return reached
	}
	claiming, guessed := peers.Holders(name, n.otherNodes(), n.pool.Peers())
	return reach(claiming), reach(guessed)
}

// advertiseImages tells other nodes what this one shares, by gossip and on its Node.
func (n *node) advertiseImages(ctx context.Context) {
	if !n.runtime.embedded() || n.runtime.awaitStore(ctx) != nil {
		return
	}
	changed := supervise.NewTrigger()
	go n.runtime.store.Summarize(ctx, func(summary supply.Summary) {
		n.runtime.summary.Store(&summary)
		n.pool.Wake()
		changed.Fire()
	})
	_ = supervise.Reconcile(ctx, changed, 10*time.Minute, func(error) {}, func(ctx context.Context) error { // it ends only with ctx
		self, err := n.nodes.Lister().Get(n.Node.Name)
		summary := n.runtime.summary.Load()
		if err != nil || summary == nil {
			return err
		}
		return n.annotate(ctx, self, wire.ImagesAnnotation, string(*summary))
	})
}

func (r *runtime) imageHint() string { return string(ptr.Deref(r.summary.Load(), "")) }

// sharedImages is the node as a supplier. The peer port may open before the runtime is up.
type sharedImages struct{ *runtime }

func (s sharedImages) Offer(ctx context.Context, name reference.Named) (supply.Offer, error) {
	if err := s.await(ctx); err != nil {
		return supply.Offer{}, err
	}
	return s.store.Offer(ctx, name)
}

func (s sharedImages) Open(ctx context.Context, name reference.Named, blob digest.Digest, offset int64) (io.ReadCloser, error) {
	if err := s.await(ctx); err != nil {
		return nil, err
	}
	return s.store.Open(ctx, name, blob, offset)
}

func (s sharedImages) await(ctx context.Context) error {
	if !s.embedded() {
		return supply.ErrNotFound
	}
	return s.awaitStore(ctx)
}
