// Package netplugin is the node's network: its addresses, flannel, the CNI
// config, the firewall and the DNS server's config.
package netplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/netplugin/internal/firewall"
	"skerry/netplugin/internal/flannel"
	"skerry/netplugin/internal/nl"
)

const (
	// checkPeriod bounds how long damage that wakes nobody, such as a flushed firewall, lasts.
	checkPeriod = 5 * time.Second
	// trustFor is how long links and routes count as right while the kernel tells of no change.
	trustFor = time.Minute
)

// Options configure the node's network.
type Options struct {
	Node    config.Node
	Cluster config.Cluster
	NodeIPs []netip.Addr
	// PacketFilter is nftables or iptables.
	PacketFilter string
	CNIConfigDir string
	CNIBinDir    string
	LeaseFile    string
	WireGuardKey string // a file

	Nodes    coreinformers.NodeInformer
	NodesAPI coreclient.NodeInterface
	// StopPods ends the pods on the pod network, for the kubelet to start again.
	StopPods func(context.Context) error
}

type network struct {
	Options
	firewall *firewall.Firewall
	overlay  *flannel.Overlay

	hadBridge     bool
	hostPortsLost bool

	// The last full pass found these, and is good until trusted, or until something changes.
	subnets []netip.Prefix
	mtu     int
	trusted time.Time
	changes nl.Changes
	woken   atomic.Bool
}

// Run keeps the network as it should be until ctx ends, and leaves it working.
func Run(ctx context.Context, o Options, report func(error)) error {
	n := &network{
		Options:  o,
		firewall: firewall.New(o.PacketFilter, firewall.Rules{PodCIDRs: o.Cluster.PodCIDRs, MasqueradeIPv6: o.Cluster.FlannelIPv6Masq, PodBridge: podBridge}),
		overlay:  flannel.New(flannel.Options{Backend: o.Cluster.FlannelBackend, PodCIDRs: o.Cluster.PodCIDRs, KeyFile: o.WireGuardKey, Nodes: o.NodesAPI}),
	}
	defer n.changes.Close()
	wake := supervise.NewTrigger()
	changed := func() {
		n.woken.Store(true)
		wake.Fire()
	}
	_, err := o.Nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { changed() }, UpdateFunc: func(any, any) { changed() }, DeleteFunc: func(any) { changed() },
	})
	if err := errors.Join(err, nl.Watch(ctx, changed)); err != nil {
		return err
	}
	return supervise.Reconcile(ctx, wake, checkPeriod, report, n.step)
}

// step looks only at what changes silently, unless there is a reason to look at everything.
func (n *network) step(ctx context.Context) error {
	if woken, changed := n.woken.Swap(false), n.changes.Happened(); !woken && !changed && time.Now().Before(n.trusted) {
		return errors.Join(keepRouterAdvertisements(n.NodeIPs), enableForwarding(len(n.Cluster.PodCIDRs) > 1), n.ensureFirewall(ctx), n.writeCNIConfig(n.subnets, n.mtu))
	}
	n.trusted = time.Time{}
	hadBridge := n.hadBridge
	err := n.reconcile(ctx)
	// A bridge is repaired only from the second time that it is seen.
	if err == nil && n.hadBridge == hadBridge && n.overlay.Settled() {
		n.trusted = time.Now().Add(trustFor)
	}
	return err
}

func (n *network) reconcile(ctx context.Context) error {
	if err := PrepareHost(n.Cluster, n.NodeIPs); err != nil || n.Cluster.FlannelBackend == "none" {
		return err
	}
	if err := n.ensureFirewall(ctx); err != nil {
		return err
	}
	nodes, err := n.Nodes.Lister().List(labels.Everything())
	if err != nil {
		return err
	}
	i := slices.IndexFunc(nodes, func(node *corev1.Node) bool { return node.Name == n.Node.Name })
	if i < 0 || len(nodes[i].Spec.PodCIDRs) == 0 || !n.Nodes.Informer().HasSynced() {
		return errors.New("waiting for the server to give this node a pod subnet")
	}
	self := nodes[i]
	subnets, ok := flannel.Subnets(self, n.Cluster.PodCIDRs)
	if !ok {
		return health.Problemf("set --cluster-cidr back, or run `kubectl delete node "+self.Name+"` to get a new subnet",
			"this node's pod subnets %v do not fit the cluster's %v", self.Spec.PodCIDRs, n.Cluster.PodCIDRs)
	}
	uplink, err := n.uplink()
	if err != nil {
		return err
	}
	mtu, err := n.overlay.Ensure(ctx, uplink, self)
	if err != nil {
		return err
	}
	if err := n.writeCNIConfig(subnets, mtu); err != nil {
		return err
	}
	n.subnets, n.mtu = subnets, mtu
	exists, restartPods, err := repairBridge(subnets, n.hadBridge)
	if restartPods {
		err = errors.Join(nl.DeleteLinks(podBridge), n.StopPods(ctx))
	}
	if err != nil {
		return fmt.Errorf("repairing %s: %w", podBridge, err)
	}
	n.hadBridge = exists
	routing := n.overlay.SetPeers(nodes)
	resizing := resizePods(mtu)
	// Only this step needs the server, whose silence must not hold up repairs.
	ctx, cancel := context.WithTimeout(ctx, checkPeriod)
	defer cancel()
	return cmp.Or(n.overlay.Publish(ctx, self), routing, health.Warning(resizing))
}

func (n *network) ensureFirewall(ctx context.Context) error {
	flushed, err := n.firewall.Ensure(ctx)
	if n.hostPortsLost = n.hostPortsLost || flushed; err == nil && n.hostPortsLost {
		err = n.restoreHostPorts(ctx)
		n.hostPortsLost = err != nil
	}
	return err
}

// HasTable reports whether an IPv4 nftables table exists.
func HasTable(name string) bool { return firewall.HasTable(name) }

// uplink finds the link and addresses by which other nodes reach this one's pods.
func (n *network) uplink() (flannel.Uplink, error) {
	addresses, err := hostAddresses()
	if err != nil {
		return flannel.Uplink{}, err
	}
	ips := n.NodeIPs
	if n.Node.Interface != "" && !IsFallback(ips[0]) {
		if ips, err = chooseIPs(addresses, config.Node{Interface: n.Node.Interface}, len(ips) > 1, Past{IPs: ips}); err != nil {
			return flannel.Uplink{}, err
		}
	}
	i := slices.IndexFunc(addresses, func(a address) bool { return a.ip == ips[0] })
	if i < 0 {
		return flannel.Uplink{}, health.Warning(health.Problemf("check the network cable or DHCP; pods on this node go on",
			"the node's address %s is gone, or its link is down", ips[0]))
	}
	link, err := net.InterfaceByName(addresses[i].link)
	if err != nil {
		return flannel.Uplink{}, err
	}
	uplink := flannel.Uplink{Link: link, Local: ips, Public: slices.Clone(ips)}
	for _, external := range n.Node.ExternalIPs {
		for i, ip := range ips {
			if n.Cluster.FlannelExternalIP && external.Is4() == ip.Is4() {
				uplink.Public[i] = external
			}
		}
	}
	return uplink, nil
}

// Cleanup removes every link, route and rule that Run and the CNI plugins made.
func Cleanup(ctx context.Context, podCIDRs []netip.Prefix) error {
	return errors.Join(flannel.Cleanup(podCIDRs), nl.DeleteLinks(podBridge, hostLink), firewall.Cleanup(ctx))
}
