package daemon

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"skerry/airgap/upgrade"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/supervise"
)

// holdTrial runs a new binary in this one's place, if an upgrade has left one.
// It returns false if this binary is to go on starting.
func holdTrial(ctx context.Context, self supervise.Self, notifyReady func()) (done bool, err error) {
	in, onTrial, err := upgrade.Here()
	if err != nil || onTrial {
		return false, nil //nolint:nilerr // with no path, there has been no upgrade
	}
	lock, _, err := datadir.LockHost()
	if err != nil {
		return false, nil //nolint:nilerr // the start will say why it cannot be
	}
	lock.Close()
	notifyReady = sync.OnceFunc(notifyReady)
	outcome, err := upgrade.Trial{
		Poll: time.Second,
		Run:  supervise.Deputy,
		Health: func(ctx context.Context, excused []string) error {
			report := Status(ctx).Report
			if judge(report, append(excused, linkComponent)) == nil {
				notifyReady()
			}
			return judge(report, excused)
		},
	}.Hold(ctx, in)
	if outcome == upgrade.Switched {
		return true, self.Exec(os.Args[1:]...) // by its path, which is the new binary's now
	}
	return err != nil || outcome == upgrade.Stopped, err
}

// started tells the report of a whole node from that of one that is down, or still joining.
func started(report health.Report) bool {
	return slices.ContainsFunc(report.Components, func(c health.Status) bool { return c.Name == upgradeComponent })
}

// Health returns why this machine's Skerry does not work, but for the excused components.
func Health(ctx context.Context, excused []string) error { return judge(Status(ctx).Report, excused) }

func judge(report health.Report, excused []string) error {
	if !started(report) {
		return cmp.Or(report.Err(), errors.New("it is still joining"))
	}
	return health.NewReport(slices.DeleteFunc(slices.Clone(report.Components), func(c health.Status) bool { return slices.Contains(excused, c.Name) })).Err()
}
