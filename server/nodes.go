package server

import (
	"cmp"
	"crypto/rand"
	"net/netip"
	"os"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"skerry/embed/apiserver"
	"skerry/internal/atomicfile"
	"skerry/internal/gossip"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/version"
	"skerry/internal/wire"
	"skerry/netplugin"
	"skerry/server/internal/builtin"
	"skerry/server/internal/egress"
	"skerry/server/internal/grace"
	"skerry/server/internal/join"
	"skerry/server/internal/pki"
	"skerry/server/internal/tokens"
)

// serveNodes returns what the control process does for nodes: the hooks into
// the API server, and the components that follow it.
func (o Options) serveNodes(client kubernetes.Interface) (hooks apiserver.Hooks, components []supervise.Component, err error) {
	authority, err := o.authority()
	if err != nil {
		return hooks, nil, err
	}
	cluster, err := o.clusterInfo()
	if err != nil {
		return hooks, nil, err
	}
	store := tokens.Store{Files: o.tokenFiles(authority), Secrets: client.CoreV1().Secrets(metav1.NamespaceSystem)}
	router := &egress.Router{Tunnels: &egress.Tunnels{}, BySubnet: o.Cluster.FlannelBackend != "none"}
	gate := join.New(join.Options{
		Client: client, Authority: authority, Tokens: store, Tunnels: router.Tunnels,
		Cluster: cluster, OwnNode: o.Node.Name, Kubernetes: version.Get().Kubernetes,
	})
	objects := builtin.New(client, o.Cluster, o.Node.Name)
	extender := grace.New(client, o.Node.OfflineGrace)
	var nodes corelisters.NodeLister

	hooks = apiserver.Hooks{
		AdvertisePort: o.Server.AdvertisePort, Listener: gate.Listen, Handler: gate.Wrap,
		Informers: func(factory informers.SharedInformerFactory) {
			nodes = factory.Core().V1().Nodes().Lister()
			objects.Watch(factory.Core().V1().Nodes())
			gate.Watch(factory)
			extender.Watch(factory)
			router.Watch(factory)
		},
	}
	if o.tunnelsEgress() {
		hooks.Egress = &apiserver.Egress{Dial: router.Dial, NodeAddress: func(node string) string { return wire.TunnelAddress(node).String() }}
	}
	components = []supervise.Component{
		{Name: "built-in objects", After: []string{"apiserver"}, Run: objects.Run},
		// Nodes that came before their role would be refused, and back off for seconds.
		{Name: "join", After: []string{"built-in objects"}, Run: gate.Run, Routes: store.Routes},
		{Name: "offline grace", After: []string{"apiserver"}, Run: extender.Run},
	}
	if o.Server.DisableAgent {
		// With no node here to do it, tell the agents where this server is.
		pool := gossip.New(func() gossip.Local {
			all, _ := nodes.List(labels.Everything()) // a cache cannot fail
			return gossip.Local{
				Node: o.Node.Name, IP: o.NodeIPs[0], Key: cluster.GossipKey, Others: gossip.Addresses(all),
				Hints: gossip.Hints{Linked: true, Servers: cluster.Servers},
			}
		}, func() {})
		components = append(components, supervise.Component{Name: "gossip", After: []string{"apiserver"}, Run: pool.Run})
	}
	return hooks, components, nil
}

// tunnelsEgress reports whether the API server reaches nodes through their tunnels.
func (o Options) tunnelsEgress() bool {
	own := slices.ContainsFunc(o.Server.APIServerArgs, func(arg string) bool { return strings.HasPrefix(arg, egressFlag+"=") })
	return o.Server.EgressMode != "disabled" && !own
}

func (o Options) tokenFiles(authority *pki.Authority) *tokens.Files {
	hash, _, _ := token.PinCA([]byte(authority.PEM(pki.ServerCA))) // it was read as a certificate
	return &tokens.Files{Dir: o.DataDir.Join("server"), CAHash: hash}
}

func (o Options) clusterInfo() (wire.ClusterInfo, error) {
	info := wire.ClusterInfo{Settings: o.Cluster, Epoch: rand.Text()}
	for _, ip := range slices.Concat([]netip.Addr{o.advertiseAddress()}, o.Node.ExternalIPs, o.NodeIPs) {
		port := o.Server.Port
		if ip == o.advertiseAddress() {
			port = cmp.Or(o.Server.AdvertisePort, port)
		}
		if address := netip.AddrPortFrom(ip, port).String(); !netplugin.IsFallback(ip) && !slices.Contains(info.Servers, address) {
			info.Servers = append(info.Servers, address)
		}
	}
	// A new key does no harm: each node learns it as it connects.
	path := o.tls().Pair("gossip").Key()
	if info.GossipKey, _ = os.ReadFile(path); len(info.GossipKey) == gossip.KeySize {
		return info, nil
	}
	info.GossipKey = make([]byte, gossip.KeySize)
	_, _ = rand.Read(info.GossipKey) // it never fails
	return info, atomicfile.Write(path, info.GossipKey, 0o600)
}
