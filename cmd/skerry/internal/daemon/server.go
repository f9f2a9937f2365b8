package daemon

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"skerry/agent"
	"skerry/internal/config"
	"skerry/internal/drowse"
	"skerry/internal/gctune"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/proxyenv"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/netplugin"
	"skerry/server"
)

// ControlCommand is the subcommand that runs Control.
const ControlCommand = "control"

// Server runs a node, and the control process as its child. They are apart
// because the kubelet and the controllers share global state.
func Server(ctx context.Context, s *config.Settings) error {
	if s.Datastore.RestorePath != "" {
		return Restore(ctx, s, s.Datastore.RestorePath)
	}
	if s.Datastore.Reset {
		if err := prepareRepair(s); err != nil {
			return err
		}
		return server.Reset(ctx, server.Options{Settings: s})
	}
	return run(ctx, s, config.RoleServer, assembleServer)
}

func assembleServer(ctx context.Context, s *config.Settings) ([]supervise.Component, error) {
	ips, err := agent.NodeIPs(s, nil)
	if err != nil {
		return nil, err
	}
	if netplugin.IsFallback(ips[0]) {
		log.Infof("With no network address to use, the node uses %s until it gets one", ips[0])
	}
	bypassProxy(s, ips)
	renames := followHostName(s)
	control := server.Options{Settings: s, NodeIPs: ips}
	if err := join(ctx, func(ctx context.Context, report func(error)) error { return server.Join(ctx, control, report) }); err != nil {
		return nil, err
	}
	// The wait for a cluster may have been one for the network.
	if now, err := agent.NodeIPs(s, ips); err == nil && !slices.Equal(now, ips) {
		return nil, supervise.Restart(errors.New("the host's address changed"))
	}
	issue, err := server.Prepare(control)
	if err != nil {
		return nil, err
	}
	keepName(s, config.RoleServer)
	o := agent.Options{Settings: s, NodeIPs: ips, Server: control.LocalAddress().String(), Issue: issue}
	if s.Server.DisableAgent {
		return []supervise.Component{controlChild(control), agent.FollowAddress(o), agent.WatchClock(o, nil), renames, upgrades(s, serverFollower(s))}, nil
	}
	node, err := agent.Components(ctx, o)
	if err != nil {
		return nil, err
	}
	for i := range node {
		if node[i].Name == linkComponent {
			// Until then it would only be backing off; and a server is not ready without it.
			node[i].After, node[i].Optional = []string{ControlCommand}, false
		}
	}
	return append(slices.Insert(node, 0, controlChild(control)), renames, upgrades(s, serverFollower(s))), nil
}

func bypassProxy(s *config.Settings, ips []netip.Addr) {
	direct := []string{wire.TunnelRange().String(), ".svc", "." + s.Cluster.Domain}
	for _, cidr := range slices.Concat(s.Cluster.PodCIDRs, s.Cluster.ServiceCIDRs) {
		direct = append(direct, cidr.String())
	}
	for _, ip := range append(slices.Clone(ips), s.Node.BindAddress) {
		direct = append(direct, ip.String())
	}
	proxyenv.Bypass(direct...)
}

func controlChild(o server.Options) supervise.Component {
	child := &supervise.Child{Command: ControlCommand, Input: o}
	return supervise.Component{Name: ControlCommand, Run: child.Run, Check: func(ctx context.Context) error {
		var report health.Report
		err := localapi.Get(ctx, paths.ControlSocket, supervise.KnownRoute, &report)
		if err == nil {
			return report.Err()
		}
		if exit := child.LastExit(); exit != nil {
			return exit
		}
		return errors.New("the process does not answer yet")
	}}
}

// Control is the control process.
func Control(ctx context.Context) error { return runChild(ctx, server.Run) }

// Controllers is the control process's own child.
func Controllers(ctx context.Context) error { return runChild(ctx, server.Controllers) }

func runChild(ctx context.Context, run func(context.Context, server.Options) error) error {
	gctune.Start()
	drowse.Start()
	var o server.Options
	ctx, err := supervise.Adopt(ctx, &o)
	if err != nil {
		return err
	}
	o.BypassProxy()
	if ctx, err = captureUpstream(ctx, o.Settings); err != nil {
		return err
	}
	return run(ctx, o)
}
