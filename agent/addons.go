package agent

import (
	"context"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"skerry/internal/supervise"
	"skerry/netplugin/ingress"
	"skerry/netplugin/policy"
)

// addons returns the node's parts of them. They read only through the hub, so they work offline.
func (n *node) addons(ctx context.Context) (components []supervise.Component) {
	if n.Cluster.Enabled("local-storage") {
		components = append(components, supervise.Component{Name: "volumes", Quiet: true, Run: n.deleteVolumes})
	}
	if n.Cluster.Enabled("traefik") {
		serving := &ingress.Node{Name: n.Node.Name, Bind: n.Node.BindAddress, Client: n.client, Documents: n.documents, Nodes: n.nodes}
		components = append(components, supervise.Component{Name: "ingress", Quiet: true, Run: serving.Run})
	}
	if !n.Cluster.EnforcesPolicy() {
		return append(components, supervise.Component{Name: "network policy", Quiet: true, Run: policy.Remove})
	}
	enforcer := policy.New(ctx, policy.Options{
		Node: n.Node.Name, ClusterDNS: n.Cluster.DNS, Client: n.client, Documents: n.documents, Nodes: n.nodes, Pods: n.hub.Pods,
	})
	n.runtime.admit = func(ctx context.Context, pod string, ips []netip.Addr) error {
		return enforcer.Admit(ctx, types.UID(pod), ips)
	}
	n.enforcePolicy = enforcer.Enforce
	return append(components, supervise.Component{Name: "network policy", Quiet: true, Run: enforcer.Run})
}
