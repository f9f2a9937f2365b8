package ingress

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"skerry/internal/health"
	"skerry/internal/memory"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

const nobody = 65534

// Node is a node's part in the ingress. With no route it does nothing.
type Node struct {
	Name      string
	Bind      netip.Addr
	Client    kubernetes.Interface
	Documents coreinformers.ConfigMapInformer
	Nodes     coreinformers.NodeInformer

	wake      supervise.Trigger
	forwarder forwarder
	proxy     *child
}

// Run works until ctx ends.
func (n *Node) Run(ctx context.Context, report func(error)) error {
	n.wake = supervise.NewTrigger()
	n.wake.Follow(n.Documents.Informer(), n.Nodes.Informer())
	defer n.forwarder.update(n.Bind, nil, nil) //nolint:errcheck // closing cannot fail
	defer func() { n.proxy.stop() }()
	return supervise.Reconcile(ctx, n.wake, time.Hour, func(err error) { report(health.Warning(err)) }, n.reconcile)
}

func (n *Node) reconcile(ctx context.Context) error {
	var table Table
	if document, err := n.Documents.Lister().ConfigMaps(wire.SystemNamespace).Get(wire.IngressDocument); err == nil {
		if table, err = wire.ReadDocument[Table](document); err != nil {
			return err
		}
	}
	if !slices.Contains(table.Nodes, n.Name) {
		n.proxy.stop()
		n.proxy = nil
		return n.forwarder.update(n.Bind, table.Ports, n.addresses(table.Nodes))
	}
	_ = n.forwarder.update(n.Bind, nil, nil)
	if n.proxy == nil {
		n.proxy = n.startProxy(ctx)
	}
	return n.proxy.configure(ctx, n.Client, Config{Table: table, Bind: n.Bind})
}

func (n *Node) addresses(names []string) (ips []netip.Addr) {
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, name := range names {
			if node, err := n.Nodes.Lister().Get(name); err == nil {
				ips = append(ips, wire.NodeAddresses(node, kind)...)
			}
		}
	}
	return ips
}

// child is the proxy's process, and the watches that only it needs.
type child struct {
	cancel context.CancelFunc
	ended  chan struct{}
	wake   supervise.Trigger

	endpoints cache.SharedIndexInformer
	// keys follows the Secret of that name.
	keys     cache.SharedIndexInformer
	keysName string
	stopKeys context.CancelFunc

	config  atomic.Pointer[Config]
	changed supervise.Trigger
	trouble atomic.Pointer[error]
}

func (n *Node) startProxy(ctx context.Context) *child {
	ctx, cancel := context.WithCancel(ctx)
	c := &child{cancel: cancel, ended: make(chan struct{}), wake: n.wake, changed: supervise.NewTrigger(), stopKeys: func() {}}
	c.endpoints = discoveryinformers.NewEndpointSliceInformer(n.Client, metav1.NamespaceAll, 0, nil)
	n.wake.Follow(c.endpoints)
	go c.endpoints.RunWithContext(ctx)
	c.note(nil)
	process := &supervise.Child{
		Command: Command, Env: []string{}, Feed: c.feed, Output: verdicts(c.note), OOMScore: memory.Exposed,
		Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, Capabilities: []uintptr{unix.CAP_NET_BIND_SERVICE},
	}
	go func() {
		defer close(c.ended)
		_ = process.Run(ctx, c.note) // it has no settings to refuse
	}()
	return c
}

func (c *child) stop() {
	if c != nil {
		c.stopKeys()
		c.cancel()
		<-c.ended
	}
}

func (c *child) note(err error) {
	if old := c.trouble.Swap(&err); old != nil && (*old == nil) != (err == nil) {
		c.wake.Fire()
	}
}

// verdicts takes the proxy's answers: a short line for each change of what is wrong, empty if nothing is.
type verdicts func(error)

func (v verdicts) Write(text []byte) (int, error) {
	lines := strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
	if last := lines[len(lines)-1]; last == "" {
		v(nil)
	} else {
		v(portProblem(errors.New(last)))
	}
	return len(text), nil
}

func portProblem(err error) error {
	return health.Problemf("stop what holds the port, or use --disable traefik", "%w", err)
}

func (c *child) feed(ctx context.Context, to io.Writer) {
	for {
		if config := c.config.Load(); config != nil && json.NewEncoder(to).Encode(config) != nil {
			return
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
			return
		}
	}
}

func (c *child) configure(ctx context.Context, client kubernetes.Interface, config Config) error {
	if config.Secret != c.keysName {
		c.stopKeys()
		if c.keysName, c.keys = config.Secret, nil; config.Secret != "" {
			ctx, c.stopKeys = context.WithCancel(ctx)
			c.keys = coreinformers.NewFilteredSecretInformer(client, wire.SystemNamespace, 0, nil, func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=" + config.Secret })
			c.wake.Follow(c.keys)
			go c.keys.RunWithContext(ctx)
		}
	}
	last := cmp.Or(c.config.Load(), &Config{})
	if c.keys != nil {
		// A table may come before its keys. With --disable-secret-cache and no server, they never do.
		config.Keys = last.Keys
		for _, secret := range c.keys.GetStore().List() {
			config.Keys = secret.(*corev1.Secret).Data
		}
	}
	config.Endpoints = endpointsOf(config.Table, c.endpoints.GetStore().List())
	if !reflect.DeepEqual(&config, last) {
		c.config.Store(&config)
		c.changed.Fire()
	}
	return *c.trouble.Load()
}

// endpointsOf lists the ready endpoints of the table's Services, or else those that are ending but still serve.
func endpointsOf(table Table, all []any) map[string][]string {
	ready, ending := map[string][]string{}, map[string][]string{}
	for _, item := range all {
		slice := item.(*discoveryv1.EndpointSlice)
		for _, port := range slice.Ports {
			if port.Port == nil || ptr.Deref(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP || slice.AddressType == discoveryv1.AddressTypeFQDN {
				continue
			}
			key := ServiceKey(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName], ptr.Deref(port.Name, ""))
			for _, endpoint := range slice.Endpoints {
				address := net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*port.Port)))
				if ptr.Deref(endpoint.Conditions.Ready, true) {
					ready[key] = append(ready[key], address)
				} else if ptr.Deref(endpoint.Conditions.Serving, false) {
					ending[key] = append(ending[key], address)
				}
			}
		}
	}
	used := map[string][]string{}
	for _, port := range table.Ports {
		for _, route := range port.Routes {
			for _, backend := range route.Backends {
				addresses := ready[backend.Service]
				if len(addresses) == 0 {
					addresses = ending[backend.Service]
				}
				used[backend.Service] = slices.Compact(slices.Sorted(slices.Values(addresses)))
			}
		}
	}
	return used
}
