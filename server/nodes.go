package server

import (
	"crypto/tls"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"

	"skerry/embed/apiserver"
	"skerry/embed/upstream"
	"skerry/internal/certs"
	"skerry/internal/gossip"
	"skerry/internal/supervise"
	"skerry/internal/version"
	"skerry/internal/wire"
	"skerry/server/internal/builtin"
	"skerry/server/internal/depots"
	"skerry/server/internal/egress"
	"skerry/server/internal/grace"
	"skerry/server/internal/join"
	"skerry/server/internal/pki"
	"skerry/server/internal/rollout"
	"skerry/server/internal/servers"
	"skerry/server/internal/tokens"
)

// serveNodes returns what the control process does for nodes: the hooks into
// the API server, and the components that follow it.
func (c *control) serveNodes() (gate *join.Gate, hooks apiserver.Hooks, components []supervise.Component) {
	store := tokens.Store{Keys: c.keys, Agent: tokens.Password(c.Server.AgentToken), Rotated: c.writeTokens, Secrets: c.api.CoreV1().Secrets(metav1.NamespaceSystem)}
	c.tunnels = &egress.Tunnels{Peers: egress.Peers{Addresses: c.otherAddresses, TLS: &tls.Config{
		RootCAs: certs.Pool(c.authority.Trusted(pki.ServerCA)...), ServerName: wire.ServerName,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.tls().Pair(clientSkerry).Load() },
	}}}
	router := &egress.Router{Tunnels: c.tunnels, BySubnet: c.Cluster.FlannelBackend != "none"}
	copier := c.depotCopier()
	upgrades := &rollout.Coordinator{Store: c.client, Servers: c.servers, Depot: c.depot(), Copy: copier.Copy, Web: copier.Client, Wake: c.follower()}
	gate = join.New(join.Options{
		Client: c.api, Authority: c.authority, Tokens: store, Tunnels: c.tunnels,
		Cluster: c.clusterInfo, Servers: c.servers, Offer: c.offer, Kubernetes: version.Get().Kubernetes,
		Routes: slices.Concat(depots.Routes(c.depot()), []join.Route{upgrades.ForNodes()}, c.installRoutes(), c.imageRoutes()),
	})
	objects := builtin.New(c.api, c.Cluster, c.Node.Name)
	extender := grace.New(c.api, c.Node.OfflineGrace)
	departures := servers.Departures{Registry: c.servers, Nodes: c.api.CoreV1().Nodes(), Etcd: c.etcd, Wake: c.follower()}
	var nodes corelisters.NodeLister

	hooks = apiserver.Hooks{
		AdvertisePort: c.Server.AdvertisePort, Listener: gate.Listen, Handler: gate.Wrap, MayDeleteNode: departures.MayDelete,
		Informers: func(factory informers.SharedInformerFactory) {
			nodes = factory.Core().V1().Nodes().Lister()
			upgrades.Nodes = nodes
			objects.Watch(factory.Core().V1().Nodes())
			departures.Watch(factory.Core().V1().Nodes())
			gate.Watch(factory)
			extender.Watch(factory)
			router.Watch(factory)
		},
	}
	if c.Server.EgressMode != "disabled" && upstream.Given(c.Server.APIServerArgs, egressFlag) == "" {
		hooks.Egress = &apiserver.Egress{Dial: router.Dial, NodeAddress: func(node string) string { return wire.TunnelAddress(node).String() }}
	}
	components = []supervise.Component{
		{Name: "built-in objects", After: []string{"apiserver"}, Run: objects.Run},
		// Nodes that came before their role would be refused, and back off for seconds.
		{Name: "join", After: []string{"built-in objects"}, Run: gate.Run, Routes: store.Routes},
		{Name: "offline grace", Quiet: true, After: []string{"apiserver"}, Run: extender.Run},
		{Name: "cluster upgrades", Quiet: true, After: []string{"apiserver"}, Run: upgrades.Run, Routes: upgrades.Routes},
	}
	if c.shared() {
		components = append(components, supervise.Component{Name: "servers", Quiet: true, After: []string{"apiserver"}, Run: departures.Run},
			supervise.Component{Name: "bundles", Quiet: true, After: []string{"apiserver"}, Run: copier.Run})
	}
	if c.Server.DisableAgent {
		// With no node here to do it, tell the agents where this server is.
		pool := gossip.New(func() gossip.Local {
			all, _ := nodes.List(labels.Everything()) // a cache cannot fail
			cluster := c.clusterInfo()
			return gossip.Local{
				Node: c.Node.Name, IP: c.NodeIPs[0], Key: cluster.GossipKey, Others: gossip.Addresses(all),
				Hints: gossip.Hints{Linked: true, Servers: cluster.Servers},
			}
		}, func() {})
		components = append(components, supervise.Component{Name: "gossip", After: []string{"apiserver"}, Run: pool.Run})
	}
	return gate, hooks, components
}
