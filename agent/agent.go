// Package agent is the node role: the container runtime, the kubelet and the
// pod network. A server runs it too.
package agent

import (
	"context"
	"errors"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/agent/internal/identity"
	"skerry/internal/certs"
	"skerry/internal/config"
	"skerry/internal/datadir"
	"skerry/internal/host"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/netplugin"
)

const kubeconfigFile = paths.Run + "/agent/node.kubeconfig"

// Options configure the node role.
type Options struct {
	*config.Settings
	// NodeIPs are this machine's addresses, as given or detected.
	NodeIPs   []netip.Addr
	ServerURL string
	Issue     wire.Issuer
}

type node struct {
	Options
	cgroups      host.Cgroups
	packetFilter string
	identity     identity.Dir
	runtime      *runtime
	client       kubernetes.Interface
	nodes        coreinformers.NodeInformer
}

// Components prepares the host and returns the node's parts, in starting order.
func Components(ctx context.Context, o Options) ([]supervise.Component, error) {
	n := &node{Options: o, identity: identity.Dir(o.DataDir.AgentTLS())}
	if err := n.prepareHost(ctx); err != nil {
		return nil, err
	}
	if err := n.connect(ctx); err != nil {
		return nil, err
	}
	components, err := n.runtime.components(n.cgroups)
	if err != nil {
		return nil, err
	}
	kubelet, err := n.kubelet()
	if err != nil {
		return nil, err
	}
	components = append(components,
		supervise.Component{Name: "address", Run: n.followAddress},
		supervise.Component{Name: "link", Run: supervise.Blocking(idle), Check: n.checkLink},
		kubelet,
		n.network(),
	)
	if n.actsAsCloud() {
		components = append(components, supervise.Component{Name: "external address", After: []string{"link"}, Run: n.publishAddresses})
	}
	if !o.Cluster.DisableKubeProxy {
		proxy, err := n.kubeProxy()
		if err != nil {
			return nil, err
		}
		components = append(components, proxy)
	}
	if o.Cluster.Enabled("coredns") {
		components = append(components, supervise.Component{Name: "dns", After: []string{"link"}, Run: n.runDNS})
	}
	return components, nil
}

func (n *node) prepareHost(ctx context.Context) (err error) {
	host.LoadModules(ctx, "overlay", "bridge", "br_netfilter", "nf_conntrack")
	if err := host.LeaveRootCgroup(); err != nil {
		return err
	}
	if n.cgroups, err = host.DetectCgroups(); err != nil {
		return err
	}
	if n.packetFilter, err = host.PacketFilter(ctx); err != nil {
		return err
	}
	if n.runtime, err = newRuntime(n.Settings); err != nil {
		return err
	}
	_, err = n.writePodResolvConf()
	return errors.Join(err, netplugin.PrepareHost(n.Cluster, n.NodeIPs))
}

// connect gives the node an identity and a client that uses it.
func (n *node) connect(ctx context.Context) error {
	self := wire.NodeRequest{Name: n.Node.Name, IPs: n.NodeIPs}
	if !n.identity.Fits(self, datadir.Now(n.DataDir)) {
		if err := n.identity.Renew(ctx, self, n.Issue); err != nil {
			return err
		}
	}
	access := certs.Kubeconfig{URL: n.ServerURL, CA: n.identity.ServerCA(), Client: n.identity.Client()}
	if err := access.Write(kubeconfigFile, 0o600); err != nil {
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
	return nil
}

// checkLink passes once the API server lets the node read what it needs.
// Components that are refused at first would back off for seconds.
func (n *node) checkLink(ctx context.Context) error {
	_, err := n.client.NetworkingV1().ServiceCIDRs().List(ctx, metav1.ListOptions{Limit: 1})
	return err
}

// trimNode drops the bulk of a Node, which no part of this one reads.
func trimNode(object any) (any, error) {
	if node, ok := object.(*corev1.Node); ok {
		node.ManagedFields, node.Status.Images = nil, nil
	}
	return object, nil
}

func idle(ctx context.Context) error {
	<-ctx.Done()
	return nil
}
