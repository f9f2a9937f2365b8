package agent

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"skerry/embed/coredns"
	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/netplugin"
)

// resolverPeriod is how soon DNS follows a change of the host's resolvers.
const resolverPeriod = 10 * time.Second

// runDNS serves cluster DNS to this node's pods.
func (n *node) runDNS(ctx context.Context, report func(error)) error {
	wake := supervise.NewTrigger()
	watch := coreinformers.NewFilteredConfigMapInformer(n.client, metav1.NamespaceSystem, 0, nil, func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=" + wire.CustomDNS })
	wake.Follow(watch)
	go watch.RunWithContext(ctx)
	server := dnsServer{stop: func() {}}
	defer func() { server.stop() }()
	var good netplugin.CustomDNS // the last that CoreDNS took
	return supervise.Reconcile(ctx, wake, resolverPeriod, report, func(context.Context) error {
		resolver, err := n.writePodResolvConf()
		// A host that uses cluster DNS itself must not make it ask itself.
		upstreams := slices.DeleteFunc(resolver.Servers, func(ip netip.Addr) bool { return ip == n.Cluster.DNS })
		var data map[string]string
		for _, item := range watch.GetStore().List() {
			data = item.(*corev1.ConfigMap).Data
		}
		custom, bad := netplugin.ParseCustomDNS(data)
		if bad == nil {
			if bad = server.serve(netplugin.Corefile(n.Cluster.Domain, kubeconfigFile, upstreams, custom)); bad == nil {
				good = custom
				return err
			}
			bad = health.Problemf("correct it; until then DNS goes on as it was", "CoreDNS refuses kube-system/%s: %w", wire.CustomDNS, bad)
		}
		return cmp.Or(server.serve(netplugin.Corefile(n.Cluster.Domain, kubeconfigFile, upstreams, good)), health.Warning(bad))
	})
}

type dnsServer struct {
	corefile string
	stop     func()
}

// serve keeps the old server if the new one does not start.
func (s *dnsServer) serve(corefile string) error {
	if corefile == s.corefile {
		return nil
	}
	stop, err := coredns.Start(corefile)
	if err == nil {
		s.stop()
		s.corefile, s.stop = corefile, stop
	}
	return err
}

// followResolver is what remains of runDNS where users bring their own DNS server.
func (n *node) followResolver(ctx context.Context, report func(error)) error {
	return supervise.Reconcile(ctx, nil, resolverPeriod, report, func(context.Context) error {
		_, err := n.writePodResolvConf()
		return err
	})
}

// writePodResolvConf gives the kubelet the resolvers that pods can reach.
// While the file of --resolv-conf is unreadable there are none, with a warning.
func (n *node) writePodResolvConf() (host.Resolver, error) {
	resolver, err := host.DetectResolver(n.Node.ResolvConf)
	return resolver, cmp.Or(atomicfile.Write(podResolvConf, resolver.ForPods(), 0o644), health.Warning(err))
}
