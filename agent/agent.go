// Package agent is the node role: the container runtime, the kubelet and the
// pod network. A server runs it too.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"skerry/agent/internal/identity"
	"skerry/airgap/upgrade"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/netplugin"
)

const kubeconfigFile = paths.NodeKubeconfig

// Options configure the node role.
type Options struct {
	*config.Settings
	// NodeIPs are this machine's addresses, as given or detected.
	NodeIPs []netip.Addr
	// Server is a host:port. An agent that has joined can do without.
	Server string
	// Issue is set on a server, which signs its own node's certificates.
	Issue wire.Issuer
	// Upgrades, if set, is given the node's way to its server.
	Upgrades *upgrade.Follower
}

type node struct {
	Options
	connection
	cgroups      host.Cgroups
	packetFilter string
	identity     identity.Dir
	runtime      *runtime
	client       kubernetes.Interface
	nodes        coreinformers.NodeInformer
	documents    coreinformers.ConfigMapInformer

	// enforcePolicy is nil where NetworkPolicies are not enforced.
	enforcePolicy func(context.Context) error
	volumeFailure atomic.Pointer[error]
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
	if o.Upgrades != nil {
		n.leadToServer(o.Upgrades)
	}
	components, err := n.runtime.components(n.cgroups)
	if err != nil {
		return nil, err
	}
	kubelet, err := n.kubelet()
	if err != nil {
		return nil, err
	}
	components = append(components, FollowAddress(o), WatchClock(o, n.serverTime))
	components = append(append(components, n.connectionComponents()...), kubelet, n.network())
	components = append(components, supervise.Component{Name: "node settings", After: []string{"cache"}, Run: n.publishSettings})
	components = append(components, supervise.Component{Name: "eviction", Quiet: true, After: []string{"containerd"}, Run: n.guardDisk})
	if !o.Cluster.DisableKubeProxy {
		proxy, err := n.kubeProxy()
		if err != nil {
			return nil, err
		}
		components = append(components, proxy)
	}
	if o.Cluster.Enabled("coredns") {
		components = append(components, supervise.Component{Name: "dns", Run: n.runDNS})
	} else {
		components = append(components, supervise.Component{Name: "resolver", Quiet: true, Run: n.followResolver})
	}
	return append(components, n.addons(ctx)...), nil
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
	if err := n.runtime.repairStore(ctx); err != nil {
		return err
	}
	if _, err := n.writePodResolvConf(); err != nil && !health.IsWarning(err) {
		return err
	}
	return netplugin.PrepareHost(n.Cluster, n.NodeIPs)
}

// publishSettings keeps on the Node the settings that the kubelet does not know of.
func (n *node) publishSettings(ctx context.Context, report func(error)) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	wake := supervise.NewTrigger()
	if _, err := n.nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { wake.Fire() }, UpdateFunc: func(any, any) { wake.Fire() },
		DeleteFunc: func(gone any) {
			// A kubelet registers only as it starts.
			if name, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(gone); name == n.Node.Name {
				stop(supervise.Restart(errors.New("this Node was deleted")))
			}
		},
	}); err != nil {
		return err
	}
	err := supervise.Reconcile(ctx, wake, time.Hour, report, func(ctx context.Context) error {
		self, err := n.nodes.Lister().Get(n.Node.Name)
		if err != nil {
			return errors.New("the node has not registered yet")
		}
		return errors.Join(n.publishAddresses(ctx, self), n.publishGrace(ctx, self), n.publishKey(ctx, self))
	})
	return errors.Join(err, context.Cause(ctx))
}

// annotate gives the Node an annotation, or with an empty value takes it away.
func (n *node) annotate(ctx context.Context, self *corev1.Node, key, value string) error {
	if self.Annotations[key] == value {
		return nil
	}
	annotations := map[string]any{key: value}
	if value == "" {
		annotations[key] = nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	if err == nil {
		_, err = n.client.CoreV1().Nodes().Patch(ctx, self.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}
