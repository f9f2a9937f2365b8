package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"skerry/internal/wire"
)

// Router finds the node behind an address.
type Router struct {
	Tunnels *Tunnels
	// BySubnet is whether pods get their addresses from their node's subnet.
	BySubnet bool

	nodes cache.Indexer
	pods  corelisters.PodLister
}

// Asking every kubelet is as many dials as there are nodes, so none may search them all.
const byTunnelAddress = "skerry.internal/tunnel-address"

// Watch must be called before the API server starts.
func (r *Router) Watch(factory informers.SharedInformerFactory) {
	nodes := factory.Core().V1().Nodes().Informer()
	// This fails only on a stopped informer, or for a second Router.
	_ = nodes.AddIndexers(cache.Indexers{byTunnelAddress: func(node any) ([]string, error) {
		return []string{wire.TunnelAddress(node.(*corev1.Node).Name).String()}, nil
	}})
	r.nodes, r.pods = nodes.GetIndexer(), factory.Core().V1().Pods().Lister()
}

// Dial goes through a tunnel to whatever is on a node, and directly to the rest.
func (r *Router) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if target, err := netip.ParseAddrPort(address); err == nil {
		if node := r.locate(target.Addr()); node != "" {
			if wire.IsTunnelAddress(target.Addr()) {
				address = ":" + strconv.Itoa(int(target.Port()))
			}
			return r.Tunnels.dial(ctx, node, address)
		}
		if wire.IsTunnelAddress(target.Addr()) {
			return nil, errors.New("the node is gone")
		}
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func (r *Router) locate(ip netip.Addr) string {
	if wire.IsTunnelAddress(ip) {
		if names, _ := r.nodes.IndexKeys(byTunnelAddress, ip.String()); len(names) > 0 { // a cache cannot fail
			return names[0]
		}
		return ""
	}
	// A subnet is the server's own choice, so it counts before what nodes report.
	if r.BySubnet {
		for _, item := range r.nodes.List() {
			if node := item.(*corev1.Node); inSubnets(ip, node.Spec.PodCIDRs) {
				return node.Name
			}
		}
	}
	// What is left is a pod on the host's network, or one of another CNI.
	text := ip.String()
	pods, _ := r.pods.List(labels.Everything())
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodRunning && slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: text}) &&
			(r.Tunnels.Connected(pod.Spec.NodeName) || len(r.Tunnels.Peers.Addresses()) > 0) {
			return pod.Spec.NodeName
		}
	}
	return ""
}

func inSubnets(ip netip.Addr, subnets []string) bool {
	return slices.ContainsFunc(subnets, func(text string) bool {
		subnet, err := netip.ParsePrefix(text)
		return err == nil && subnet.Contains(ip)
	})
}
