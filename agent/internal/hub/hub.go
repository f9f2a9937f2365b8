// Package hub is the API server as the node's components see it. It holds one
// watch for each thing that they watch, keeps on disk what the node needs to
// start its pods, and answers from that while the server is out of reach.
//
// A request that only the server can answer waits for the link: a client that
// got an error would still be backing off when it returns.
package hub

import (
	"context"
	"net/http"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"skerry/agent/internal/sealed"
	"skerry/internal/supervise"
)

// Session is one spell of being connected to a server.
type Session interface {
	http.RoundTripper
	// Done is closed when it has ended.
	Done() <-chan struct{}
	// Epoch changes when the server's history may have, as by a restore.
	Epoch() string
	// ServerTime is what the server's clock reads.
	ServerTime() time.Time
}

// Ref names an object.
type Ref struct{ Resource, Namespace, Name string }

// Options configure a Hub.
type Options struct {
	Node string
	// Owner tells the identity under which the cache is filled from any other.
	Owner string
	Dir   sealed.Dir
	// SecretsOnDisk lets pods that use Secrets start offline after a reboot.
	SecretsOnDisk bool
	// Booted is whether no pod has run since the host booted.
	Booted bool
	// Connect waits for a session.
	Connect func(context.Context) (Session, error)
	// Addresses are those on which the node answers for load balancers.
	Addresses []netip.Addr
	// Mounting, if set, sees each volume just before the kubelet does.
	Mounting func(*corev1.PersistentVolume)
	// Uses lists what a node must read to use a pod, a claim or a volume.
	Uses func(runtime.Object) []Ref
}

// catchUp is how long after a reconnect the server may still think the node's
// pods dead, and changes made meanwhile may still be arriving.
const catchUp = 30 * time.Second

// Hub serves the node's components.
type Hub struct {
	Options
	ctx     context.Context // ends with Run
	stop    context.CancelFunc
	started chan struct{} // closed once the cache may be served
	start   func()
	tidy    supervise.Trigger
	push    supervise.Trigger
	disk    disk

	// mu guards the rest and every collection, so a snapshot is of one moment.
	mu          sync.Mutex
	session     Session // nil while offline
	reconnected time.Time
	linkChanged chan struct{} // closed, and made anew, as the session changes
	collections map[source]*collection
	pods, nodes *collection
	remembered  map[Ref]object
	perPod      map[types.UID]*podMemory
	// localNode is the Node as the kubelet has reported it since the link went.
	localNode object
	// addresses are those of localNode, until the server has them too.
	addresses []corev1.NodeAddress
	// reportedNode is the Node as the kubelet last left it, here or on the server.
	reportedNode object
	peers        map[string][]types.UID
	kubeletSeen  bool
}

// New returns a hub with what the disk holds. The error is only a warning.
func New(o Options) (*Hub, error) {
	h := &Hub{
		Options: o, started: make(chan struct{}), tidy: supervise.NewTrigger(), push: supervise.NewTrigger(),
		disk: disk{wake: supervise.NewTrigger()}, linkChanged: make(chan struct{}),
		collections: map[source]*collection{}, remembered: map[Ref]object{}, perPod: map[types.UID]*podMemory{},
	}
	h.ctx, h.stop = context.WithCancel(context.Background())
	h.start = sync.OnceFunc(func() { close(h.started) })
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pods = h.collection(source{Version: "v1", Resource: "pods", Fields: "spec.nodeName=" + o.Node})
	h.nodes = h.collection(source{Version: "v1", Resource: "nodes"})
	err := h.restore()
	if o.Booted {
		h.withholdDevicePods()
	}
	if !o.SecretsOnDisk {
		o.Dir.DropDamaged()
	}
	return h, err
}

// StartOffline serves the cache as it is. Otherwise the hub first lists the
// node's pods, so that those that moved while the node was off do not start.
func (h *Hub) StartOffline() { h.start() }

// Run works until ctx ends, and reports whether the cache reaches the disk.
func (h *Hub) Run(ctx context.Context, report func(error)) error {
	defer h.stop()
	go h.followLink(ctx)
	go func() { _ = supervise.Reconcile(ctx, h.tidy, time.Minute, func(error) {}, h.prune) }()
	go func() { _ = supervise.Reconcile(ctx, h.push, time.Minute, func(error) {}, h.pushReports) }()
	return h.keepSaved(ctx, report)
}

func (h *Hub) followLink(ctx context.Context) {
	for ctx.Err() == nil {
		session, err := h.Connect(ctx)
		if err != nil {
			return
		}
		h.setSession(session)
		time.AfterFunc(catchUp, h.refresh)
		<-session.Done()
		h.setSession(nil)
	}
}

func (h *Hub) setSession(session Session) {
	h.mu.Lock()
	h.keepLocalAddresses()
	h.session, h.reconnected, h.localNode = session, time.Now(), nil
	close(h.linkChanged)
	h.linkChanged = make(chan struct{})
	for _, memory := range h.perPod {
		memory.reportedOnline = false
	}
	if session != nil {
		h.renewTokens()
	}
	h.mu.Unlock()
	h.refresh()
	h.push.Fire()
	h.tidy.Fire()
}

func (h *Hub) catchingUp() bool { return h.session != nil && time.Since(h.reconnected) < catchUp }

// refresh shows clients what a change of circumstances makes of the objects.
func (h *Hub) refresh() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.show(h.nodes, h.Node)
	h.showEndpoints()
}

// KubeletSeen reports whether a kubelet has come far enough to register.
func (h *Hub) KubeletSeen() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.kubeletSeen
}

// Forget drops the node's pods, and with them all that they use.
func (h *Hub) Forget() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.Dir.DropDamaged()
	for name := range h.pods.objects {
		h.apply(h.pods, name, nil)
	}
}

func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	paths := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, err := paths.NewRequestInfo(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	listing := info.Verb == "list" || info.Verb == "watch"
	// Meanwhile the network can come up from the cache.
	if !listing || info.Resource == "pods" {
		select {
		case <-h.started:
		case <-r.Context().Done():
			return
		}
	}
	if listing {
		h.serveCollection(w, r, info)
	} else {
		h.serveObject(w, r, info)
	}
}
