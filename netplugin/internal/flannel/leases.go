package flannel

import (
	"context"
	"encoding/json"
	"maps"
	"net/netip"
	"reflect"
	"sync"

	"github.com/flannel-io/flannel/pkg/lease"
	"github.com/flannel-io/flannel/pkg/subnet"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/internal/supervise"
)

// leases is the part of flannel's subnet.Manager that backends call. Flannel's
// own would open a second watch on all Nodes, and polls as it starts.
type leases struct {
	subnet.Manager
	config  *subnet.Config
	options Options
	self    *corev1.Node

	own   lease.LeaseAttrs
	peers map[string]lease.Lease

	mu     sync.Mutex // guards queue
	queue  []lease.Event
	queued supervise.Trigger
}

func newLeases(config *subnet.Config, o Options, self *corev1.Node) *leases {
	return &leases{config: config, options: o, self: self, queued: supervise.NewTrigger()}
}

// GetNetworkConfig holds up the VXLAN backend, which asks only in order to
// remake a deleted device, from the uplink's first address. Ensure does that
// with the node's own, and the two must not race.
func (l *leases) GetNetworkConfig(ctx context.Context) (*subnet.Config, error) {
	if l.config.BackendType == "vxlan" {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return l.config, nil
}

// GetStoredMacAddresses keeps the devices' addresses across reboots, so that
// peers need learn nothing new.
func (l *leases) GetStoredMacAddresses(context.Context) (v4, v6 string) {
	return storedMAC(l.self.Annotations[backendData]), storedMAC(l.self.Annotations[backendV6Data])
}

func (l *leases) AcquireLease(_ context.Context, attrs *lease.LeaseAttrs) (*lease.Lease, error) {
	l.own = *attrs
	subnets, _ := Subnets(l.self, l.options.PodCIDRs) // checked before the session began
	own := newLease(subnets, l.own)
	return &own, nil
}

func (l *leases) WatchLeases(ctx context.Context, receiver chan []lease.LeaseWatchResult) error {
	defer close(receiver)
	for {
		select {
		case <-l.queued:
		case <-ctx.Done():
			return nil
		}
		l.mu.Lock()
		events := l.queue
		l.queue = nil
		l.mu.Unlock()
		// Flannel takes a result with no events for an empty snapshot.
		if len(events) == 0 {
			continue
		}
		select {
		case receiver <- []lease.LeaseWatchResult{{Events: events}}:
		case <-ctx.Done():
			return nil
		}
	}
}

// publish brings the node's annotations up to date.
func (l *leases) publish(ctx context.Context, self *corev1.Node) error {
	changes := annotate(l.own)
	maps.DeleteFunc(changes, func(key, value string) bool { return self.Annotations[key] == value })
	if len(changes) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": changes}})
	if err != nil {
		return err
	}
	_, err = l.options.Nodes.Patch(ctx, self.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// setPeers tells the backend what changed, and returns each peer's subnets.
func (l *leases) setPeers(nodes []*corev1.Node) map[string][]netip.Prefix {
	peers := map[string]lease.Lease{}
	subnetsOf := map[string][]netip.Prefix{}
	for _, node := range nodes {
		subnets, valid := Subnets(node, l.options.PodCIDRs)
		attrs, complete := readAttrs(node, l.config.EnableIPv6)
		if valid && complete && attrs.BackendType == l.config.BackendType && node.Name != l.self.Name {
			peers[node.Name], subnetsOf[node.Name] = newLease(subnets, attrs), subnets
		}
	}
	for name, old := range l.peers {
		if !reflect.DeepEqual(old, peers[name]) {
			l.send(lease.EventRemoved, old)
		}
	}
	for name, now := range peers {
		if !reflect.DeepEqual(now, l.peers[name]) {
			l.send(lease.EventAdded, now)
		}
	}
	l.peers = peers
	return subnetsOf
}

// replay has the backend set up the named peers again.
func (l *leases) replay(names []string) {
	for _, name := range names {
		l.send(lease.EventAdded, l.peers[name])
	}
}

func (l *leases) send(kind lease.EventType, peer lease.Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, lease.Event{Type: kind, Lease: peer})
	l.queued.Fire()
}
