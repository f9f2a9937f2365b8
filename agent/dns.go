package agent

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"skerry/embed/coredns"
	"skerry/internal/atomicfile"
	"skerry/internal/host"
	"skerry/internal/supervise"
	"skerry/netplugin"
)

// resolverPeriod is how soon DNS follows a change of the host's resolvers.
const resolverPeriod = 10 * time.Second

// runDNS serves cluster DNS to this node's pods.
func (n *node) runDNS(ctx context.Context, report func(error)) error {
	var serving string
	stop := func() {}
	defer func() { stop() }()
	return supervise.Reconcile(ctx, nil, resolverPeriod, report, func(context.Context) error {
		resolver, err := n.writePodResolvConf()
		if err != nil {
			return err
		}
		// A host that uses cluster DNS itself must not make it ask itself.
		upstreams := slices.DeleteFunc(resolver.Servers, func(ip netip.Addr) bool { return ip == n.Cluster.DNS })
		corefile := netplugin.Corefile(n.Cluster.Domain, kubeconfigFile, upstreams)
		if corefile == serving {
			return nil
		}
		stopNew, err := coredns.Start(corefile)
		if err != nil {
			return err
		}
		stop()
		serving, stop = corefile, stopNew
		return nil
	})
}

// writePodResolvConf gives the kubelet the resolvers that pods can reach.
func (n *node) writePodResolvConf() (host.Resolver, error) {
	resolver, err := host.DetectResolver(n.Node.ResolvConf)
	if err != nil {
		return resolver, err
	}
	return resolver, atomicfile.Write(podResolvConf, resolver.ForPods(), 0o644)
}
