package upgrade

import (
	"context"
	"errors"
	"time"

	"skerry/internal/download"
	"skerry/internal/log"
	"skerry/internal/release"
	"skerry/internal/supervise"
	"skerry/internal/version"
)

// The routes of the control process's local socket.
const (
	// RolloutRoute answers with the Rollout and every machine's step. A POST
	// of a Rollout starts it, and a DELETE stops it.
	RolloutRoute = "/v1/rollout"
	// TurnRoute takes the server's own Report, and answers with an Order once there is one.
	TurnRoute = "/v1/rollout/turn"
)

// Follower takes a machine through the cluster's upgrades.
type Follower struct {
	Installation
	// Ask waits for the machine's turn.
	Ask func(context.Context, Report) (Order, error)
	// Fetch returns a Request's Fetch.
	Fetch   func(release.Binary) func(context.Context, string) (release.Binary, error)
	Prepare func(context.Context, *Attempt) error
}

// Follow returns true once a trial has begun, and false when ctx ends.
func (f Follower) Follow(ctx context.Context) bool {
	report := Report{Version: version.Get().Version, Arch: release.Here()}
	if last, _ := f.Last(); last.State == RolledBack {
		report.Rollout, report.Cause = last.Rollout, last.Cause
	}
	backoff := supervise.Backoff{Min: time.Second, Max: 10 * time.Second}
	for {
		order, err := f.Ask(ctx, report)
		if err == nil {
			log.Infof("It is this machine's turn in the cluster's upgrade to %s", order.Binary.Version)
			_, err = f.Begin(ctx, Request{Fetch: f.Fetch(order.Binary), Prepare: f.Prepare, Rollout: order.Rollout, Limits: order.Limits})
			switch {
			case err == nil, errors.Is(err, ErrCurrent): // somebody installed it, but did not restart
				return true
			case ctx.Err() == nil && !errors.Is(err, download.ErrInterrupted) && !errors.Is(err, ErrBusy):
				log.Warnf("Cannot upgrade to %s: %v", order.Binary.Version, err)
				report.Rollout, report.Cause = order.Rollout, err.Error()
			}
		}
		log.Debugf("Asking for upgrades: %v", err)
		if !supervise.Sleep(ctx, backoff.Next()) {
			return false
		}
	}
}
