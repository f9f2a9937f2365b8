package rollout

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"skerry/airgap/upgrade"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/log"
	"skerry/internal/release"
	"skerry/internal/version"
	"skerry/internal/wire"
	"skerry/server/internal/addon"
	"skerry/server/internal/join"
)

// ForNodes is the route on which agents wait for their turn.
func (c *Coordinator) ForNodes() join.Route {
	return join.Route{Pattern: "POST " + wire.UpgradeRoute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := join.NodeOf(r)
		if name == "" || c.Servers.Has(name) {
			http.Error(w, "this route is for agents", http.StatusForbidden)
			return
		}
		localapi.Handle(func(ctx context.Context, report upgrade.Report) (upgrade.Order, error) {
			// These go into the record.
			report.Cause, report.Arch = fmt.Sprintf("%.500s", report.Cause), fmt.Sprintf("%.20s", report.Arch)
			return c.awaitTurn(ctx, name, report)
		})(w, r)
	})}
}

// Routes serves the commands, and the server's own node process.
func (c *Coordinator) Routes(mux *http.ServeMux) {
	mux.Handle("POST "+upgrade.TurnRoute, localapi.Handle(func(ctx context.Context, report upgrade.Report) (upgrade.Order, error) {
		return c.awaitTurn(ctx, c.Servers.Self.Name, report)
	}))
	mux.Handle("POST "+upgrade.RolloutRoute, localapi.Handle(c.start))
	mux.Handle("GET "+upgrade.RolloutRoute, localapi.Handle(func(ctx context.Context, _ struct{}) (upgrade.Rollout, error) {
		return c.show(ctx, func(r upgrade.Rollout) (upgrade.Rollout, bool) { return r, false })
	}))
	mux.Handle("DELETE "+upgrade.RolloutRoute, localapi.Handle(func(ctx context.Context, _ struct{}) (upgrade.Rollout, error) {
		return c.show(ctx, func(r upgrade.Rollout) (upgrade.Rollout, bool) {
			running := r.ID != "" && r.Stopped == ""
			r.Stopped = cmp.Or(r.Stopped, "it was cancelled")
			return r, running
		})
	}))
}

// start replaces any earlier rollout. The turns that are being taken carry over.
func (c *Coordinator) start(ctx context.Context, next upgrade.Rollout) (upgrade.Rollout, error) {
	if err := cmp.Or(c.check(next), c.othersReady(ctx)); err != nil {
		return next, err
	}
	next.ID, next.Stopped = rand.Text(), ""
	log.Infof("Upgrading the cluster to %s", next.Release)
	return c.show(ctx, func(old upgrade.Rollout) (upgrade.Rollout, bool) {
		next.Machines = map[string]upgrade.Stage{}
		for name, stage := range old.Machines {
			if old.Holds(stage, time.Now()) {
				next.Machines[name] = stage
			}
		}
		return next, true
	})
}

// check refuses at once what would fail half-way.
func (c *Coordinator) check(r upgrade.Rollout) error {
	if len(r.Binaries) == 0 || r.Concurrency < 1 {
		return health.Problemf("use `skerry upgrade --cluster`", "the upgrade is incomplete")
	}
	to, here := r.Binaries[0], version.Get()
	for _, s := range append(c.Servers.Others(), c.Servers.Self) {
		if err := upgrade.CheckJump(release.Binary{Version: here.Version, Kubernetes: s.Kubernetes}, to, true); err != nil {
			return fmt.Errorf("server %s: %w", s.Name, err)
		}
	}
	nodes, _ := c.Nodes.List(labels.Everything()) // a cache cannot fail
	for _, node := range nodes {
		info := node.Status.NodeInfo
		arch, err := release.ParseArch(info.Architecture)
		switch {
		case err != nil: // it is none of ours
		case !slices.ContainsFunc(r.Binaries, func(b release.Binary) bool { return b.Arch == arch }):
			return health.Problemf("use a release's folder or a bundle that has it", "node %s needs %s", node.Name, release.FileName(arch))
		case wire.CheckVersions(to.Kubernetes, info.KubeletVersion) != nil:
			return health.Problemf("upgrade or delete that node first", "node %s, with Kubernetes %s, could not connect to a server with %s", node.Name, info.KubeletVersion, to.Kubernetes)
		}
	}
	return nil
}

// show makes a change, and returns the rollout with a step for each machine that the cluster has.
func (c *Coordinator) show(ctx context.Context, change func(upgrade.Rollout) (upgrade.Rollout, bool)) (r upgrade.Rollout, err error) {
	if _, err = c.update(ctx, func(old upgrade.Rollout) (_ upgrade.Rollout, changed bool) {
		r, changed = change(old)
		return r, changed
	}); err != nil || r.ID == "" {
		return upgrade.Rollout{}, err
	}
	shown := map[string]upgrade.Stage{}
	nodes, _ := c.Nodes.List(labels.Everything()) // a cache cannot fail
	for _, node := range nodes {
		shown[node.Name] = upgrade.Stage{Step: upgrade.Offline}
		if addon.IsReady(node) {
			shown[node.Name] = upgrade.Stage{Step: upgrade.Waiting}
		}
	}
	for _, name := range c.serverNames() {
		shown[name] = upgrade.Stage{Step: upgrade.Waiting, Server: true}
	}
	for name := range shown {
		if stage, ok := r.Machines[name]; ok && (stage.Step != upgrade.Upgrading || r.Holds(stage, time.Now())) {
			shown[name] = stage
		}
	}
	r.Machines = shown
	return r, nil
}
