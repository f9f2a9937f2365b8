package agent

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/agent/internal/hub"
	"skerry/agent/internal/link"
	"skerry/internal/certs"
	"skerry/internal/datadir"
	"skerry/internal/gossip"
	"skerry/internal/localapi"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

// ConnectionRoute is where the node's local socket serves a Connection.
const ConnectionRoute = "/v1/connection"

// Connection is how the node reaches its server and its peers.
type Connection struct {
	Link  link.Status   `json:"link"`
	Peers []gossip.Peer `json:"peers"`
	Cache hub.Cache     `json:"cache"`
}

// connection is the node's way to the cluster.
type connection struct {
	link         *link.Link
	pool         *gossip.Pool
	hub          *hub.Hub
	nodesChanged supervise.Trigger

	mu     sync.Mutex // guards member
	member membership
}

// connect sets up the link, the hub in front of it, and a client of the hub.
func (n *node) connect(ctx context.Context) (err error) {
	if n.member, err = readMembership(n.DataDir); err != nil {
		return err
	}
	to, err := n.linkOptions(n.member)
	if err != nil {
		return err
	}
	stale := func() bool {
		if n.Issue != nil {
			return !n.identity.Fits(to.Node, datadir.Now(n.DataDir))
		}
		// It is the server that judges them, and this clock may never be set.
		return !n.identity.Fits(to.Node, n.link.ServerTime())
	}
	if n.Issue != nil && stale() {
		if err := n.identity.Renew(ctx, to.Node, n.Issue); err != nil {
			return err
		}
	}
	self := n.Node.BindAddress
	if self.IsUnspecified() {
		self = n.NodeIPs[0]
	}
	n.pool = gossip.New(n.gossipLocal, func() { n.link.Wake() })
	var outageFile string
	if n.Issue == nil { // a server's link is down at every start
		outageFile = n.DataDir.Join("agent", "offline-since")
	}
	n.link = link.New(to, link.Hooks{
		Servers: n.servers, Relays: n.relays, Failed: n.linkFailed, Learn: n.learn, Rejoined: n.rejoined, Changed: n.pool.Wake,
		Lineage: func() string { return n.membership().Cluster.Lineage },
		Stale:   stale, Issue: n.Issue, Self: self.String(), OutageFile: outageFile,
	})
	if err := n.openHub(); err != nil {
		return err
	}

	rest, err := clientcmd.BuildConfigFromFlags("", kubeconfigFile)
	if err != nil {
		return err
	}
	rest.QPS = -1
	if n.client, err = kubernetes.NewForConfig(rest); err != nil {
		return err
	}
	n.nodes = informers.NewSharedInformerFactoryWithOptions(n.client, 0, informers.WithTransform(trimNode)).Core().V1().Nodes()
	n.documents = informers.NewSharedInformerFactoryWithOptions(n.client, 0, informers.WithNamespace(wire.SystemNamespace),
		informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = wire.DocumentLabel })).Core().V1().ConfigMaps()
	n.nodesChanged = supervise.NewTrigger()
	wake := func(any) {
		n.pool.Wake()
		n.nodesChanged.Fire()
	}
	_, err = n.nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake})
	return err
}

// trimNode drops the bulk of a Node, which no part of this one reads.
func trimNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		node.ManagedFields, node.Status.Images = nil, nil
	}
	return object, nil
}

func (n *node) connectionComponents() []supervise.Component {
	n.publishMetrics()
	report := localapi.Report(func(context.Context) Connection {
		return Connection{Link: n.link.Status(), Peers: append([]gossip.Peer{}, n.pool.Peers()...), Cache: n.hub.Cache()}
	})
	return []supervise.Component{
		{Name: "link", Run: n.link.Run, Optional: true, Routes: func(mux *http.ServeMux) {
			mux.Handle("GET "+ConnectionRoute, report)
			mux.Handle("GET "+trustedKeysRoute, localapi.Report(n.refreshKeys))
			mux.Handle("POST "+certs.RenewRoute, localapi.Do(n.link.Recheck))
		}},
		{Name: "cache", Run: n.runHub},
		{Name: "gossip", Run: n.pool.Run},
		{Name: "peers", Run: n.runPeers},
	}
}

func (n *node) membership() membership {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.member
}

// servers lists where a server may be. TLS decides which of them is one.
func (n *node) servers() []string {
	const most = 16
	if n.Issue != nil {
		return []string{n.Server}
	}
	m := n.membership()
	all := []string{n.link.Server, m.Reached}
	if m.Configured == n.link.Server {
		slices.Reverse(all)
	}
	peers := n.pool.Peers()
	for _, linked := range []bool{true, false} {
		for _, peer := range peers {
			if peer.Alive && peer.Linked == linked {
				all = append(all, peer.Servers...)
			}
		}
	}
	all = distinct(append(all, m.Cluster.Servers...))
	return all[:min(len(all), most)]
}

func distinct(texts []string) (kept []string) {
	for _, text := range texts {
		if text != "" && !slices.Contains(kept, text) {
			kept = append(kept, text)
		}
	}
	return kept
}

func (n *node) learn(server string, info *wire.ClusterInfo) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.Issue == nil && server != n.member.Reached {
		log.Infof("Using the server at %s", server)
	}
	n.member = membership{Node: n.Node.Name, Configured: n.link.Server, Reached: server, Cluster: *info}
	if err := n.member.write(n.DataDir); err != nil {
		log.Warnf("Cannot save what the server said: %v", err)
		return nil
	}
	if !reflect.DeepEqual(info.Settings, n.Cluster) {
		return supervise.Restart(errors.New("the cluster's settings changed"))
	}
	return nil
}

// rejoined keeps the server's address, because the node restarts with an empty
// cache, and so knows no peer to ask for it.
func (n *node) rejoined(server string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.member.Configured, n.member.Reached = n.link.Server, server
	if err := n.member.write(n.DataDir); err != nil {
		log.Warnf("Cannot save the server's address: %v", err)
	}
}

func (n *node) gossipLocal() gossip.Local {
	m, status := n.membership(), n.link.Status()
	local := gossip.Local{
		Node: n.Node.Name, IP: n.NodeIPs[0], Key: m.Cluster.GossipKey, Others: gossip.Addresses(n.otherNodes()),
		Hints: gossip.Hints{Linked: status.Direct(), Servers: m.Cluster.Servers, Images: n.runtime.imageHint()},
	}
	if n.Issue == nil {
		local.Hints.Servers = distinct(append([]string{m.Reached}, m.Cluster.Servers...))
	} else if len(local.Others) == 0 {
		local.Key = nil // a lone server has nobody to talk to
	}
	return local
}
