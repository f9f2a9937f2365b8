package agent

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/agent/internal/cri"
	"skerry/embed/kubeproxy"
	"skerry/embed/upstream"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/supervise"
	"skerry/netplugin"
)

func (n *node) network() supervise.Component {
	return supervise.Component{Name: "network", After: []string{"containerd"}, Run: func(ctx context.Context, report func(error)) error {
		return netplugin.Run(ctx, netplugin.Options{
			Node: n.Node, Cluster: n.Cluster, NodeIPs: n.NodeIPs, PacketFilter: n.packetFilter,
			CNIConfigDir: n.runtime.cniConfigDir(), CNIBinDir: n.runtime.payloadDir,
			LeaseFile:    n.DataDir.Join("agent", "pod-addresses.json"),
			WireGuardKey: n.DataDir.Join("agent", "tls", "wireguard.key"),
			Nodes:        n.nodes, NodesAPI: n.client.CoreV1().Nodes(),
			StopPods: func(ctx context.Context) error {
				return n.runtime.stopPods(ctx, func(pod *cri.Sandbox) bool {
					return pod.GetLinux().GetNamespaces().GetOptions().GetNetwork() != runtimeapi.NamespaceMode_NODE
				})
			},
		}, report)
	}}
}

func (n *node) kubeProxy() (supervise.Component, error) {
	flags := upstream.Flags{
		"kubeconfig":           kubeconfigFile,
		"hostname-override":    n.Node.Name,
		"proxy-mode":           n.packetFilter,
		"cluster-cidr":         upstream.Join(n.Cluster.PodCIDRs),
		"healthz-bind-address": "127.0.0.1:10256",
		// It holds for nftables too. With upstream's second, a pod that is ready waits that long for traffic.
		"iptables-min-sync-period": "250ms",
	}
	if n.packetFilter == "nftables" {
		// NodePorts answer on every address, 127.0.0.1 too, as they do with iptables.
		flags["nodeport-addresses"] = "all,localhost"
		flags["feature-gates"] = "KubeProxyNFTablesLocalhostNodePorts=true"
	}
	if host.Restricted() {
		flags["oom-score-adj"] = "0"
	}
	if host.Restricted() || !host.InInitialNetNS() {
		for _, limit := range []string{"max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait"} {
			flags["conntrack-"+limit] = "0"
		}
	}
	args := flags.Args(n.Node.KubeProxyArgs)
	run, err := kubeproxy.New(args)
	bound, port, _ := net.SplitHostPort(upstream.Value(args, "healthz-bind-address"))
	return supervise.Component{
		Name: "kube-proxy",
		Run: supervise.Blocking(func(ctx context.Context) error {
			// kube-proxy reads the Node's addresses once, and gives up if they change.
			if !supervise.Until(ctx, n.addressesPublished) {
				return nil
			}
			tasks, ctx := errgroup.WithContext(ctx)
			tasks.Go(func() error { return run(ctx) })
			if upstream.Value(args, "proxy-mode") == "nftables" {
				tasks.Go(func() error { return watchProxyTable(ctx) })
			}
			return tasks.Wait()
		}),
		Check: health.ProbeLocal(plainHTTP(), "http", bound, port, "/livez"),
	}, err
}

// watchProxyTable asks for a fresh start if someone flushes nftables. There,
// unlike with iptables, kube-proxy would take an hour to notice.
func watchProxyTable(ctx context.Context) error {
	// A firewall that loads at boot may flush a table that is only moments old.
	for !netplugin.HasTable("kube-proxy") {
		if !supervise.Sleep(ctx, 50*time.Millisecond) {
			return nil
		}
	}
	for supervise.Sleep(ctx, 2*time.Second) {
		if !netplugin.HasTable("kube-proxy") {
			return supervise.Restart(errors.New("its nftables rules were removed"))
		}
	}
	return nil
}
