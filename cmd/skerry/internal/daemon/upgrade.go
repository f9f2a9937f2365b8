package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"time"

	"skerry/agent"
	"skerry/airgap/upgrade"
	"skerry/datastore/snapshot"
	"skerry/internal/config"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/release"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

const (
	upgradeComponent = "upgrades"
	linkComponent    = "link"
	// processRoute describes the node process. A POST has it start afresh.
	processRoute = "/v1/process"

	upgradeSnapshot  = "pre-upgrade"
	upgradeSnapshots = 3
)

// upgrades follows the cluster's, and restarts Skerry for one.
func upgrades(s *config.Settings, f upgrade.Follower) supervise.Component {
	in, onTrial, err := upgrade.Here()
	f.Installation, f.Prepare = in, PrepareUpgrade(s, true)
	restart, self := supervise.NewTrigger(), process{in, rand.Text()}
	return supervise.Component{
		Name: upgradeComponent, Quiet: true,
		Routes: func(mux *http.ServeMux) {
			mux.Handle("GET "+processRoute, localapi.Report(func(context.Context) process { return self }))
			mux.Handle("POST "+processRoute, localapi.Do(restart.Fire))
		},
		Run: func(ctx context.Context, report func(error)) error {
			if report(health.Warning(err)); err == nil && !onTrial {
				go func() {
					if f.Follow(ctx) {
						restart.Fire()
					}
				}()
			}
			select {
			case <-restart:
				return supervise.Restart(errors.New("the binary is changing"))
			case <-ctx.Done():
				return nil
			}
		},
	}
}

func serverFollower(s *config.Settings) upgrade.Follower {
	return upgrade.Follower{
		Ask: func(ctx context.Context, report upgrade.Report) (order upgrade.Order, err error) {
			err = localapi.Call(ctx, paths.ControlSocket, http.MethodPost, upgrade.TurnRoute, report, &order)
			return order, err
		},
		Fetch: func(b release.Binary) func(context.Context, string) (release.Binary, error) {
			return upgrade.FromDepot(depot.Depot(s.DataDir.Depot()), b)
		},
	}
}

// process is the answer on processRoute.
type process struct {
	Installation upgrade.Installation
	// ID is new at each start, which the process id is not.
	ID string
}

func running(ctx context.Context) (p process, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := localapi.Get(ctx, paths.NodeSocket, processRoute, &p)
	return p, err == nil
}

// Installation returns that of the running Skerry, or if none answers, this command's own.
func Installation(ctx context.Context) (upgrade.Installation, error) {
	if err := NeedRoot(); err != nil {
		return "", err
	}
	if p, ok := running(ctx); ok {
		return p.Installation, nil
	}
	in, _, err := upgrade.Here()
	return in, err
}

// Restart has the running Skerry start afresh, and reports whether there was
// one. When it returns, what answers is no longer the old process.
func Restart(ctx context.Context) bool {
	old, ok := running(ctx)
	if !ok {
		return false
	}
	_ = localapi.Call(ctx, paths.NodeSocket, http.MethodPost, processRoute, nil, new(struct{})) // it may go before it answers
	for now := old; now == old && supervise.Sleep(ctx, 100*time.Millisecond); {
		now, _ = running(ctx)
	}
	return true
}

// PrepareUpgrade returns an upgrade.Request's Prepare for this machine.
func PrepareUpgrade(s *config.Settings, takeSnapshot bool) func(context.Context, *upgrade.Attempt) error {
	return func(ctx context.Context, a *upgrade.Attempt) (err error) {
		_, notServer := os.Stat(s.DataDir.ServerTLS())
		if err := upgrade.CheckJump(a.From, a.To, notServer == nil); err != nil {
			return err
		}
		if server := agent.ServerVersion(s.DataDir); notServer != nil && server != "" {
			if err := wire.CheckVersions(server, a.To.Kubernetes); err != nil {
				return err
			}
		}
		if notServer == nil && takeSnapshot {
			if a.Snapshot, err = snapshotBeforeUpgrade(ctx, s.Snapshots); err != nil {
				return err
			}
		}
		a.Excused = alreadyBroken(ctx)
		return ctx.Err()
	}
}

// alreadyBroken names what will be no fault of the new binary's. It gives a
// node that has just started, as one that catches up has, the time to come up.
func alreadyBroken(ctx context.Context) []string {
	for began := time.Now(); ; {
		report := Status(ctx).Report
		if !started(report) {
			return []string{linkComponent} // nothing is known, not even whether its server is in reach
		}
		if judge(report, []string{linkComponent}) == nil || time.Since(began) > 2*time.Minute || !supervise.Sleep(ctx, time.Second) {
			return report.Broken()
		}
	}
}

func snapshotBeforeUpgrade(ctx context.Context, with config.Snapshots) (string, error) {
	with.Name = upgradeSnapshot
	var saved snapshot.Saved
	if err := localapi.Call(ctx, paths.ControlSocket, http.MethodPost, snapshot.SaveRoute, with, &saved); err != nil {
		return "", health.Problemf("have the server running, or upgrade it alone with --skip-snapshot", "cannot take a snapshot first: %v", err)
	}
	if _, err := snapshot.Prune(ctx, snapshot.Folder(with.Dir), saved.Series(), upgradeSnapshots); err != nil {
		log.Warnf("Cannot remove old snapshots: %v", err)
	}
	return saved.Location, nil
}
