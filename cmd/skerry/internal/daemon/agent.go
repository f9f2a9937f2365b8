package daemon

import (
	"context"

	"skerry/agent"
	"skerry/airgap/upgrade"
	"skerry/internal/config"
	"skerry/internal/doctor"
	"skerry/internal/log"
	"skerry/internal/supervise"
)

// Agent runs a node that joins a server.
func Agent(ctx context.Context, s *config.Settings) error {
	return run(ctx, s, config.RoleAgent, assembleAgent)
}

func assembleAgent(ctx context.Context, s *config.Settings) ([]supervise.Component, error) {
	// Only the server knows whether the cluster is dual-stack.
	ips, err := agent.NodeIPs(s, nil)
	if err != nil {
		return nil, err
	}
	o := agent.Options{Settings: s, NodeIPs: ips, Server: s.Join.Server}
	if err := join(ctx, func(ctx context.Context, report func(error)) (err error) {
		o.Cluster, err = agent.Join(ctx, o, report)
		return err
	}); err != nil {
		return nil, err
	}
	keepName(s, config.RoleAgent)
	// With the cluster's settings known, so is what this host needs.
	warnings, err := doctor.Preflight(ctx, s, config.RoleAgent)
	for _, warning := range warnings {
		log.Warnf("%v", warning)
	}
	if err != nil {
		return nil, err
	}
	if o.NodeIPs, err = agent.NodeIPs(s, ips); err != nil {
		return nil, err
	}
	bypassProxy(s, o.NodeIPs)
	o.Upgrades = new(upgrade.Follower)
	node, err := agent.Components(ctx, o)
	return append(node, upgrades(s, *o.Upgrades)), err
}
