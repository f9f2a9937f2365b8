package policy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	networkinginformers "k8s.io/client-go/informers/networking/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/netplugin/ingress"
	"skerry/netplugin/internal/firewall"
)

// checkPeriod bounds how long a flushed firewall leaves pods open.
const checkPeriod = 2 * time.Second

// Options configure an Enforcer.
type Options struct {
	Node       string
	ClusterDNS netip.Addr
	Client     kubernetes.Interface
	Documents  coreinformers.ConfigMapInformer
	Nodes      coreinformers.NodeInformer
	// Pods lists the node's own, with no delay.
	Pods func() []*corev1.Pod
}

// Enforcer keeps the node's rules. With no policy in the cluster, it has none.
type Enforcer struct {
	Options
	wake                       supervise.Trigger
	policies, namespaces, pods cache.SharedIndexInformer
	synced, inputsSynced       func(context.Context) bool
	startInputs                func()

	mu sync.Mutex // guards the rest, and is held while rules change
	// fresh has the addresses that pods' statuses may not have yet.
	fresh   map[types.UID][]netip.Addr
	applied string
	// asked is whether the kernel has been asked for rules of an earlier run.
	asked bool
}

// New returns an Enforcer that has not started.
func New(ctx context.Context, o Options) *Enforcer {
	e := &Enforcer{Options: o, wake: supervise.NewTrigger(), fresh: map[types.UID][]netip.Addr{}}
	e.policies = networkinginformers.NewNetworkPolicyInformer(o.Client, metav1.NamespaceAll, 0, nil)
	e.namespaces = coreinformers.NewNamespaceInformer(o.Client, 0, nil)
	e.pods = coreinformers.NewFilteredPodInformer(o.Client, metav1.NamespaceAll, 0, nil, func(list *metav1.ListOptions) { list.FieldSelector = "spec.nodeName=" + o.Node })
	e.synced = e.wake.Follow(e.policies)
	// Not the documents: without them, other nodes' pods are only shut out.
	e.inputsSynced = e.wake.Follow(e.namespaces, e.pods, o.Nodes.Informer())
	e.wake.Follow(o.Documents.Informer())
	e.startInputs = sync.OnceFunc(func() {
		go e.namespaces.RunWithContext(ctx)
		go e.pods.RunWithContext(ctx)
	})
	return e
}

// Run works until ctx ends, and leaves the rules in force.
func (e *Enforcer) Run(ctx context.Context, report func(error)) error {
	go e.policies.RunWithContext(ctx)
	go func() {
		for supervise.Sleep(ctx, checkPeriod) {
			e.mu.Lock()
			if e.applied != "" && !firewall.HasPolicyRules() {
				e.applied = ""
				e.wake.Fire()
			}
			e.mu.Unlock()
		}
	}()
	report(nil)
	return supervise.Reconcile(ctx, e.wake, time.Hour, report, e.Enforce)
}

// Admit puts in force the rules for a pod that has just got its addresses, before any of its containers start.
func (e *Enforcer) Admit(ctx context.Context, pod types.UID, ips []netip.Addr) error {
	e.mu.Lock()
	e.fresh[pod] = ips
	e.mu.Unlock()
	err := e.Enforce(ctx)
	if errors.Is(err, errNoRules) && !e.isolates(pod) {
		return nil // so that a host with only iptables still runs the others
	}
	return err
}

var errNoRules = errors.New("cannot enforce NetworkPolicies, so no pod that one selects may start")

func (e *Enforcer) isolates(uid types.UID) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	s, _ := e.observe() // it has the policies either way
	pods := e.Pods()
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == uid })
	return i < 0 || slices.ContainsFunc(directions(), func(d direction) bool {
		_, isolated := s.rulesFor(wire.TrimPod(pods[i]), d)
		return isolated
	})
}

// Enforce returns once the rules follow from all that the node knows.
func (e *Enforcer) Enforce(ctx context.Context) error {
	if !e.synced(ctx) {
		return ctx.Err()
	}
	if len(e.policies.GetStore().ListKeys()) > 0 {
		if e.startInputs(); !e.inputsSynced(ctx) {
			return ctx.Err()
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s, err := e.observe()
	if err != nil {
		return err
	}
	script := ""
	if len(s.policies) > 0 {
		script = s.script()
	}
	if script == e.applied && (script != "" || e.asked || !firewall.HasPolicyRules()) {
		e.asked = true
		return nil
	}
	if err := firewall.Load(ctx, cmp.Or(script, removal)); err != nil {
		return health.Problemf("install nftables, or start the servers with --disable-network-policy", "%w: %w", errNoRules, err)
	}
	e.applied, e.asked = script, true
	return nil
}

func (e *Enforcer) observe() (s state, err error) {
	pods := e.Pods()
	maps.DeleteFunc(e.fresh, func(uid types.UID, _ []netip.Addr) bool {
		return !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == uid && wire.OnPodNetwork(pod) })
	})
	for _, key := range slices.Sorted(slices.Values(e.policies.GetStore().ListKeys())) {
		if policy, exists, _ := e.policies.GetStore().GetByKey(key); exists {
			s.policies = append(s.policies, policy.(*networkingv1.NetworkPolicy))
		}
	}
	if len(s.policies) == 0 {
		return s, nil
	}
	if self, _ := e.Nodes.Lister().Get(e.Node); self != nil {
		s.subnets = subnetsOf(self)
	}
	if len(s.subnets) == 0 {
		return s, errors.New("waiting for the server to give this node a pod subnet")
	}
	s.clusterDNS, s.namespaces = e.ClusterDNS, map[string]map[string]string{}
	for _, item := range e.namespaces.GetStore().List() {
		s.namespaces[item.(metav1.Object).GetName()] = item.(metav1.Object).GetLabels()
	}
	s.local = e.localPods(pods)
	others, proxies := e.otherPods()
	s.peers, s.proxies = slices.Concat(s.local, others), proxies
	return s, nil
}

func subnetsOf(node *corev1.Node) (subnets []netip.Prefix) {
	for _, text := range node.Spec.PodCIDRs {
		if subnet, err := netip.ParsePrefix(text); err == nil {
			subnets = append(subnets, subnet)
		}
	}
	return subnets
}

func (e *Enforcer) localPods(pods []*corev1.Pod) (local []wire.Pod) {
	taken := slices.Concat(slices.Collect(maps.Values(e.fresh))...)
	for _, pod := range pods {
		trimmed := wire.TrimPod(pod)
		if fresh, known := e.fresh[pod.UID]; known {
			trimmed.IPs = fresh
		} else { // its status may still have an address that another pod has got since
			trimmed.IPs = slices.DeleteFunc(trimmed.IPs, func(ip netip.Addr) bool { return slices.Contains(taken, ip) })
		}
		if wire.OnPodNetwork(pod) && len(trimmed.IPs) > 0 {
			local = append(local, trimmed)
		}
	}
	return local
}

// otherPods returns the ingress too, as the Traefik pod that policies for k3s name.
func (e *Enforcer) otherPods() (pods, proxies []wire.Pod) {
	documents := e.Documents.Lister().ConfigMaps(wire.SystemNamespace)
	var table ingress.Table
	if document, err := documents.Get(wire.IngressDocument); err == nil {
		table, _ = wire.ReadDocument[ingress.Table](document) // the ingress reports a bad one
	}
	nodes, _ := e.Nodes.Lister().List(labels.Everything()) // a cache cannot fail
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	for _, node := range nodes {
		if slices.Contains(table.Nodes, node.Name) {
			proxy := wire.Pod{Namespace: metav1.NamespaceSystem, Labels: map[string]string{"app.kubernetes.io/name": "traefik"}, IPs: wire.HostAddresses(node)}
			for _, subnet := range subnetsOf(node) {
				proxy.IPs = append(proxy.IPs, subnet.Addr(), subnet.Addr().Next())
			}
			proxies = append(proxies, proxy)
		}
		document, err := documents.Get(wire.DocumentName(wire.PodsDocument, node.Name))
		if err != nil || node.Name == e.Node {
			continue
		}
		theirs, _ := wire.ReadDocument[[]wire.Pod](document) // pods that are not known are shut out
		for _, pod := range theirs {
			// A node reports its pods' addresses itself, so only those in its own subnets count.
			pod.IPs = slices.DeleteFunc(pod.IPs, func(ip netip.Addr) bool {
				return !slices.ContainsFunc(subnetsOf(node), func(subnet netip.Prefix) bool { return subnet.Contains(ip) })
			})
			pods = append(pods, pod)
		}
	}
	return pods, proxies
}

// Remove takes the place of Enforcer.Run where policies are not enforced, and ends the rules of an earlier run.
func Remove(ctx context.Context, report func(error)) error {
	var err error
	if firewall.HasPolicyRules() {
		err = firewall.Load(ctx, removal)
	}
	report(health.Warning(err))
	<-ctx.Done()
	return nil
}
