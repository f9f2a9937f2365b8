package agent

import (
	"cmp"
	"context"
	"errors"

	"skerry/agent/internal/identity"
	"skerry/agent/internal/link"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/wire"
)

// Join returns the settings of the node's cluster. A node that has joined
// remembers them; any other joins first, and waits for its server.
func Join(ctx context.Context, o Options, report func(error)) (config.Cluster, error) {
	m, err := readMembership(o.DataDir)
	if err != nil {
		return config.Cluster{}, err
	}
	to, err := o.linkOptions(m)
	if err == nil {
		err = to.CheckToken()
	}
	if err != nil || m.Node == o.Node.Name && to.Identity.Whole() {
		return m.Cluster.Settings, err
	}
	info, err := link.Join(ctx, to, report)
	if err != nil {
		return config.Cluster{}, err
	}
	if len(info.Settings.PodCIDRs) == 0 {
		return config.Cluster{}, errors.New("the server sent no settings")
	}
	log.Infof("Joined the cluster at %s as %s", to.Server, o.Node.Name)
	return info.Settings, membership{Node: o.Node.Name, Configured: to.Server, Reached: to.Server, Cluster: *info}.write(o.DataDir)
}

func (o Options) linkOptions(m membership) (link.Options, error) {
	to := link.Options{
		Server:   cmp.Or(o.Server, m.Configured),
		Node:     wire.NodeRequest{Name: o.Node.Name, IPs: o.NodeIPs},
		Identity: identity.Dir(o.DataDir.AgentTLS()),
	}
	if to.Server == "" {
		return to, supervise.BadSettings(health.Problemf("give it --server https://HOST:6443 and --token", "this node has not joined a cluster"))
	}
	if o.Join.Token == "" || o.Issue != nil {
		return to, nil
	}
	given, err := token.Parse(o.Join.Token)
	to.Token = &given
	return to, err
}
