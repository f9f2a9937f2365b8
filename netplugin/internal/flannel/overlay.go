// Package flannel runs flannel's backends on what the node's own informer knows.
package flannel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/hostgw"
	"github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/flannel-io/flannel/pkg/backend/wireguard"
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/subnet"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"skerry/internal/health"
	"skerry/netplugin/internal/nl"
)

type kind struct {
	flannelName string
	create      backend.BackendCtor
	config      string
	devices     []string // for IPv4, then IPv6
}

// vxlanOverhead is the size of each device's headers. Flannel takes both for
// 50 bytes, and the kernel corrects it.
var vxlanOverhead = map[string]int{"flannel.1": 50, "flannel-v6.1": 70}

var kinds = map[string]kind{
	"vxlan":   {"vxlan", vxlan.New, "", []string{"flannel.1", "flannel-v6.1"}},
	"host-gw": {"host-gw", hostgw.New, "", nil},
	// Keepalives hold a NAT's mapping open.
	"wireguard-native": {"wireguard", wireguard.New, `{"PersistentKeepaliveInterval":25}`, []string{"flannel-wg", "flannel-wg-v6"}},
}

// Options configure an Overlay.
type Options struct {
	Backend  string
	PodCIDRs []netip.Prefix
	KeyFile  string
	Nodes    coreclient.NodeInterface
}

// Uplink is the way to other nodes. Its addresses are IPv4, then IPv6 if dual-stack.
type Uplink struct {
	Link          *net.Interface
	Local, Public []netip.Addr
}

// Overlay carries pod traffic between nodes. One goroutine uses it.
type Overlay struct {
	Options
	kind    kind
	session *session
}

// session is one run of a backend. Backends read the uplink only as they
// start, so a change calls for a new session.
type session struct {
	basis    string // what it was started from
	devices  string // how it left its devices
	mtu      int
	leases   *leases
	stop     func()
	unrouted time.Time // since when a peer has had no route
}

// New returns an Overlay that has not started.
func New(o Options) *Overlay { return &Overlay{Options: o, kind: kinds[o.Backend]} }

// Ensure runs the backend, starts it again if the host changed under it, and
// returns the MTU for pods.
func (o *Overlay) Ensure(ctx context.Context, uplink Uplink, self *corev1.Node) (mtu int, err error) {
	basis := fmt.Sprint(uplink.Link.Index, uplink.Link.MTU, uplink.Local, uplink.Public, self.UID, self.Spec.PodCIDRs)
	if s := o.session; s != nil {
		if s.basis == basis && s.devices == o.describeDevices() {
			return s.mtu, nil
		}
		s.stop()
		o.session = nil
	}
	s, err := o.start(ctx, uplink, self)
	if errors.Is(err, syscall.EOPNOTSUPP) {
		return 0, health.Problemf("load its module, or choose another --flannel-backend on the server", "this kernel lacks %s: %w", o.Backend, err)
	}
	if err != nil {
		return 0, fmt.Errorf("starting flannel's %s backend: %w", o.Backend, err)
	}
	s.basis, s.devices = basis, o.describeDevices()
	o.session = s
	return s.mtu, nil
}

// Publish tells the other nodes how to reach this one. Call it after Ensure.
func (o *Overlay) Publish(ctx context.Context, self *corev1.Node) error {
	return o.session.leases.publish(ctx, self)
}

func (o *Overlay) isWireGuard() bool { return o.kind.flannelName == "wireguard" }

func (o *Overlay) start(ctx context.Context, uplink Uplink, self *corev1.Node) (*session, error) {
	if err := o.removeUnfitDevices(uplink); err != nil {
		return nil, err
	}
	if o.isWireGuard() {
		if err := errors.Join(ensureKey(o.KeyFile), os.Setenv("WIREGUARD_KEY_FILE", o.KeyFile)); err != nil {
			return nil, err
		}
	}
	config := &subnet.Config{
		EnableIPv4: true, Network: ip.FromIPNet(nl.IPNet(o.PodCIDRs[0])),
		BackendType: o.kind.flannelName, Backend: json.RawMessage(o.kind.config),
	}
	external := &backend.ExternalInterface{
		Iface: uplink.Link, IfaceName: uplink.Link.Name,
		IfaceAddr: uplink.Local[0].AsSlice(), ExtAddr: uplink.Public[0].AsSlice(),
	}
	if len(o.PodCIDRs) > 1 {
		config.EnableIPv6, config.IPv6Network = true, ip.FromIP6Net(nl.IPNet(o.PodCIDRs[1]))
		external.IfaceV6Addr, external.ExtV6Addr = uplink.Local[1].AsSlice(), uplink.Public[1].AsSlice()
	}
	leases := newLeases(config, o.Options, self)
	created, err := o.kind.create(leases, external)
	if err != nil {
		return nil, err
	}

	// WireGuard's backend deletes its device when its context ends, but pods
	// must keep their network when Skerry stops.
	own, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	stop := func() {
		cancel()
		wg.Wait()
	}
	network, err := created.RegisterNetwork(own, &wg, config)
	if err != nil {
		stop()
		return nil, err
	}
	go network.Run(own)
	mtu := network.MTU()
	for _, device := range o.kind.devices[:min(len(o.kind.devices), len(o.PodCIDRs))] {
		mtu = min(mtu, uplink.Link.MTU-vxlanOverhead[device])
	}
	return &session{mtu: mtu, leases: leases, stop: stop}, nil
}

// removeUnfitDevices removes other backends' devices, and a VXLAN device whose
// MTU flannel would keep although the uplink's has changed.
func (o *Overlay) removeUnfitDevices(uplink Uplink) error {
	var unfit []string
	for name, k := range kinds {
		for _, device := range k.devices {
			link, err := netlink.LinkByName(device)
			if err == nil && (name != o.Backend || name == "vxlan" && link.Attrs().MTU != uplink.Link.MTU-vxlanOverhead[device]) {
				unfit = append(unfit, device)
			}
		}
	}
	return nl.DeleteLinks(unfit...)
}

func (o *Overlay) describeDevices() string {
	var facts []any
	for _, device := range o.kind.devices {
		if link, err := netlink.LinkByName(device); err == nil {
			a := link.Attrs()
			addresses, _ := nl.Addresses(link)
			facts = append(facts, a.Index, a.MTU, a.HardwareAddr, a.Flags&net.FlagUp, addresses)
		}
	}
	return fmt.Sprint(facts...)
}

// SetPeers routes to the other nodes' pods, and repairs routes that went missing.
func (o *Overlay) SetPeers(nodes []*corev1.Node) error {
	s := o.session
	peers := s.leases.setPeers(nodes)
	routes, err := nl.Routes()
	if err != nil {
		return err
	}
	var wanted []netip.Prefix
	var unrouted []string
	for name, subnets := range peers {
		// A route that host-gw left would lead around WireGuard, unencrypted.
		if !o.isWireGuard() {
			wanted = append(wanted, subnets...)
		}
		if slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return !o.routed(routes, subnet) }) {
			unrouted = append(unrouted, name)
		}
	}
	if err := removeRoutes(routes, o.PodCIDRs, wanted); err != nil {
		return err
	}
	if len(unrouted) == 0 {
		s.unrouted = time.Time{}
		return nil
	}
	s.leases.replay(unrouted)
	if s.unrouted.IsZero() {
		s.unrouted = time.Now()
	}
	if time.Since(s.unrouted) < 10*time.Second { // the backend works in the background
		return nil
	}
	slices.Sort(unrouted)
	return health.Warning(health.Problemf("host-gw needs all nodes on one link; across routers use vxlan or wireguard-native",
		"there is no route to the pods of %v", unrouted))
}

// Settled reports whether the backend runs, and SetPeers found a route to every peer.
func (o *Overlay) Settled() bool { return o.session != nil && o.session.unrouted.IsZero() }

func (o *Overlay) routed(routes []netlink.Route, subnet netip.Prefix) bool {
	return slices.ContainsFunc(routes, func(r netlink.Route) bool {
		to := nl.Prefix(r.Dst)
		if o.isWireGuard() { // it has one route for all peers
			return slices.Contains(o.PodCIDRs, to) && to.Contains(subnet.Addr())
		}
		return to == subnet
	})
}

// removeRoutes deletes routes to pod subnets other than those to keep: their
// nodes left while Skerry was not running.
func removeRoutes(routes []netlink.Route, podCIDRs, keep []netip.Prefix) error {
	var errs []error
	for _, r := range routes {
		to := nl.Prefix(r.Dst)
		inside := slices.ContainsFunc(podCIDRs, func(cidr netip.Prefix) bool { return within(to, cidr) })
		if inside && r.Gw != nil && !slices.Contains(keep, to) {
			if err := netlink.RouteDel(&r); !errors.Is(err, syscall.ESRCH) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

// Cleanup removes every backend's devices and routes.
func Cleanup(podCIDRs []netip.Prefix) error {
	routes, err := nl.Routes()
	errs := []error{err, removeRoutes(routes, podCIDRs, nil)}
	for _, k := range kinds {
		errs = append(errs, nl.DeleteLinks(k.devices...))
	}
	return errors.Join(errs...)
}
