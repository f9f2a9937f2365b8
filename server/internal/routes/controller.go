// Package routes turns Ingresses and the Gateway API's objects into the table
// that nodes serve, and keeps their statuses.
package routes

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	networkinglisters "k8s.io/client-go/listers/networking/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"

	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/netplugin/ingress"
	"skerry/server/internal/addon"
)

// Only an administrator can give a node these labels.
const (
	ingressLabel = "node-role.kubernetes.io/ingress"
	serverLabel  = "node-role.kubernetes.io/control-plane"
)

// Options configure the controller.
type Options struct {
	// Disabled has it only withdraw its table and keys.
	Disabled       bool
	TrustedProxies []netip.Prefix
	// Reserved reports whether Skerry itself needs a TCP port.
	Reserved func(port int32) bool
	Metadata metadata.Interface
}

type controller struct {
	addon.API
	Options
	nodes      corelisters.NodeLister
	namespaces corelisters.NamespaceLister
	services   corelisters.ServiceLister
	secrets    corelisters.SecretLister
	ingresses  networkinglisters.IngressLister
	classes    networkinglisters.IngressClassLister

	gatewayAPI *gatewayAPI
	// granted is the Secret that the ingress nodes are known to be allowed.
	granted string
}

// New returns the controller.
func New(api addon.API, o Options) addon.Run {
	core, networking := api.Informers.Core().V1(), api.Informers.Networking().V1()
	c := &controller{API: api, Options: o, secrets: core.Secrets().Lister()}
	wake := supervise.NewTrigger()
	if o.Disabled {
		return addon.Loop(wake, func(ctx context.Context) error { return c.publish(ctx, ingress.Table{}, nil) }, api.Documents.Informer, core.Secrets().Informer())
	}
	c.nodes, c.namespaces, c.services = core.Nodes().Lister(), core.Namespaces().Lister(), core.Services().Lister()
	c.ingresses, c.classes = networking.Ingresses().Lister(), networking.IngressClasses().Lister()
	synced := wake.Follow(core.Nodes().Informer(), core.Namespaces().Informer(), core.Services().Informer(), core.Secrets().Informer(),
		networking.Ingresses().Informer(), networking.IngressClasses().Informer(), api.Documents.Informer)
	return func(ctx context.Context, report func(error)) error {
		crds := metadatainformer.NewFilteredMetadataInformer(o.Metadata,
			schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}, metav1.NamespaceAll, 0, nil, nil).Informer()
		c.gatewayAPI, c.granted = &gatewayAPI{client: api.Dynamic, crds: crds.GetStore(), wake: wake, watches: map[string]*watch{}}, ""
		loop := addon.Loop(wake, c.reconcile, crds)
		go crds.RunWithContext(ctx)
		if report(nil); !synced(ctx) {
			return nil
		}
		return loop(ctx, report)
	}
}

// ingressNodes are the labelled ones, or else the servers.
func ingressNodes(all []*corev1.Node) []*corev1.Node {
	for _, label := range []string{ingressLabel, serverLabel} {
		if picked := slices.DeleteFunc(slices.Clone(all), func(node *corev1.Node) bool {
			return !metav1.HasLabel(node.ObjectMeta, label) || node.Labels[label] == "false"
		}); len(picked) > 0 {
			return picked
		}
	}
	return nil
}

func addressesOf(nodes []*corev1.Node) (ips []netip.Addr) {
	for _, node := range nodes {
		ips = append(append(ips, wire.NodeAddresses(node, corev1.NodeInternalIP)...), wire.NodeAddresses(node, corev1.NodeExternalIP)...)
	}
	return ips
}

func (c *controller) reconcile(ctx context.Context) error {
	if err := c.gatewayAPI.follow(ctx); err != nil {
		return err
	}
	all := addon.Sorted(c.nodes.List(labels.Everything()))
	nodes := ingressNodes(all)
	addresses := addon.PublicAddresses(nodes)
	b := &builder{services: c.services, secrets: c.secrets, ports: map[netip.AddrPort]*ingress.Port{}, last: map[uint16][]ingress.Route{}, keys: map[string][]byte{}}
	classes, served := addon.Sorted(c.classes.List(labels.Everything())), map[*networkingv1.Ingress]bool{}
	for _, in := range addon.Sorted(c.ingresses.List(labels.Everything())) {
		if !isOurs(in, classes) {
			continue
		}
		var complaints []complaint
		served[in], complaints = b.addIngress(in)
		for _, complaint := range complaints {
			c.Events.Warn(ctx, networkingv1.SchemeGroupVersion.WithKind("Ingress"), in, complaint.reason, complaint.message)
		}
	}
	objects, saveStatuses := c.gatewayAPI.read()
	(&gatewayBuilder{builder: b, gatewayObjects: objects, namespaces: c.namespaces, addresses: addresses, nodeAddresses: addressesOf(all), reserved: c.Reserved}).build()

	table := ingress.Table{TrustedProxies: c.TrustedProxies, Ports: b.table()}
	for _, node := range nodes {
		table.Nodes = append(table.Nodes, node.Name)
	}
	// A status says that a route is served, so the table goes first.
	if err := c.publish(ctx, table, b.keys); err != nil {
		return err
	}
	errs := []error{saveStatuses(ctx), c.gatewayAPI.ensureClass(ctx)}
	for in, isServed := range served {
		errs = append(errs, c.setStatus(ctx, in, appendIf(isServed, nil, addresses...)))
	}
	if len(table.Ports) > 0 && len(nodes) == 0 {
		errs = append(errs, health.Problemf("run `kubectl label node NAME "+ingressLabel+"=true`", "there are routes, but no node to serve them"))
	}
	return errors.Join(errs...)
}

func (c *controller) publish(ctx context.Context, table ingress.Table, keys map[string][]byte) error {
	documents := map[string]ingress.Table{}
	var err error
	if len(table.Ports) > 0 && len(table.Nodes) > 0 {
		if len(keys) > 0 {
			table.Secret = secretName(table.Nodes)
			err = c.publishKeys(ctx, table.Secret, table.Nodes, keys)
		}
		documents[""] = table
	}
	if published := addon.Publish(ctx, c.Documents, wire.IngressDocument, documents); published != nil || err != nil {
		return errors.Join(err, published)
	}
	return c.dropKeys(ctx, table.Secret)
}

func (c *controller) setStatus(ctx context.Context, in *networkingv1.Ingress, addresses []netip.Addr) error {
	var status networkingv1.IngressLoadBalancerStatus
	for _, ip := range addresses {
		status.Ingress = append(status.Ingress, networkingv1.IngressLoadBalancerIngress{IP: ip.String()})
	}
	if equality.Semantic.DeepEqual(status, in.Status.LoadBalancer) {
		return nil
	}
	in = in.DeepCopy()
	in.Status.LoadBalancer = status
	_, err := c.Client.NetworkingV1().Ingresses(in.Namespace).UpdateStatus(ctx, in, metav1.UpdateOptions{FieldManager: addon.Manager})
	return addon.Settled(err)
}
