package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry/airgap/bundle"
	"skerry/airgap/upgrade"
	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/config"
	"skerry/internal/datadir"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/progress"
	"skerry/internal/release"
	"skerry/internal/supervise"
	"skerry/internal/version"
)

// upgrader is one run of `skerry upgrade`.
type upgrader struct {
	*config.Settings
	in upgrade.Installation

	sha256                        string
	limits                        upgrade.Limits
	concurrency                   int
	cluster, noWait, skipSnapshot bool
	rollback, cancel, status      bool
}

// upgradeReport is what every form of the command prints.
type upgradeReport struct {
	// Machine is this machine's latest upgrade, and Cluster the cluster's.
	Machine *upgrade.Attempt `json:"machine,omitempty"`
	Cluster *upgrade.Rollout `json:"cluster,omitempty"`
	// Note says what the records do not.
	Note string `json:"note,omitempty"`
}

func upgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "upgrade FILE|FOLDER|BUNDLE|URL|VERSION", Short: "Replace Skerry with a newer release, and go back if it does not work", Args: cobra.MaximumNArgs(1),
		Long: "Verify a release, take a snapshot on a server, and try the new binary. Pods keep running.\nIf it is unhealthy or fails three starts, the old binary returns by itself.",
	}
	var u upgrader
	flags := cmd.Flags()
	flags.StringVar(&u.sha256, "sha256", "", "trust the file that has this checksum, in place of a signature")
	flags.DurationVar(&u.limits.Timeout, "timeout", 5*time.Minute, "how long the new release has to become healthy")
	flags.DurationVar(&u.limits.Watch, "watch", 30*time.Second, "how long it must then stay healthy")
	flags.BoolVar(&u.skipSnapshot, "skip-snapshot", false, "go on without a snapshot, on a server that cannot take one")
	flags.BoolVar(&u.noWait, "no-wait", false, "return once the upgrade has begun")
	flags.BoolVar(&u.cluster, "cluster", false, "on a server: upgrade all servers, and then all agents")
	flags.IntVar(&u.concurrency, "concurrency", 2, "with --cluster, how many agents upgrade at once")
	flags.BoolVar(&u.rollback, "rollback", false, "return this machine to its previous binary; the data stays as it is")
	flags.BoolVar(&u.cancel, "cancel", false, "give no further machine its turn in the cluster's upgrade")
	flags.BoolVar(&u.status, "status", false, "show the latest upgrade of this machine, and of the cluster")
	cmd.MarkFlagsMutuallyExclusive("rollback", "cancel", "status")
	cmd.MarkFlagsMutuallyExclusive("rollback", "cluster")
	cmd.MarkFlagsMutuallyExclusive("skip-snapshot", "cluster")
	loader, show := config.RegisterSome(flags), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		switch {
		case (len(args) == 0) != (u.rollback || u.cancel || u.status):
			return health.Problemf("see `skerry upgrade --help`", "name what to upgrade to, or else give one of --rollback, --cancel and --status")
		case u.limits.Timeout <= 0 || u.limits.Watch < 0 || u.concurrency < 1:
			return health.Problemf("see `skerry upgrade --help`", "--timeout and --concurrency must be above 0, and --watch not below")
		}
		if u.in, err = daemon.Installation(cmd.Context()); err != nil {
			return err
		}
		if u.Settings, err = machineSettings(cmd, loader); err != nil {
			return err
		}
		report, err := u.run(cmd.Context(), strings.Join(args, ""))
		if progress.Show(""); report != (upgradeReport{}) {
			err = errors.Join(err, show(report, report.print))
		}
		return err
	}
	return cmd
}

func (u upgrader) run(ctx context.Context, where string) (upgradeReport, error) {
	switch {
	case u.rollback:
		return u.rollBack(ctx)
	case u.cancel:
		return cancelRollout(ctx)
	case u.status:
		return u.report(ctx)
	}
	if _, err := os.Stat(where); err != nil && release.IsVersion(where) {
		if version.DownloadURL() == "" {
			return upgradeReport{}, health.Problemf("give the release's URL or folder", "this build does not know where releases are published")
		}
		where = strings.TrimSuffix(version.DownloadURL(), "/") + "/" + where + "/"
	}
	where, discard, err := upgrade.Localize(ctx, where, string(u.DataDir))
	if err != nil {
		return upgradeReport{}, err
	}
	defer discard()
	if u.cluster {
		return u.upgradeCluster(ctx, where)
	}
	return u.upgradeMachine(ctx, where)
}

func (u upgrader) depot() depot.Depot { return depot.Depot(u.DataDir.Depot()) }

// binariesOf puts a bundle's binaries in the depot, and leaves the rest to `bundle apply`.
func (u upgrader) binariesOf(ctx context.Context, file string) ([]release.Binary, error) {
	if u.sha256 != "" {
		return nil, health.Problemf("leave it out: a bundle goes by its signature", "--sha256 is for a binary")
	}
	result, err := bundle.Apply(ctx, file, bundle.ApplyOptions{DataDir: u.DataDir, Keys: trustedKeys(ctx, u.DataDir), Kinds: []depot.Kind{depot.Binary}})
	if err == nil && len(result.Binaries) == 0 {
		err = health.Problemf("use `skerry bundle apply` for its other content", "%s holds no binary", file)
	}
	return result.Binaries, err
}

func (u upgrader) upgradeMachine(ctx context.Context, where string) (upgradeReport, error) {
	request := upgrade.Request{Limits: u.limits, Prepare: daemon.PrepareUpgrade(u.Settings, !u.skipSnapshot)}
	if bundle.Is(where) {
		binaries, err := u.binariesOf(ctx, where)
		if err == nil {
			err = u.dropOldBinaries(ctx, binaries[0].Version)
		}
		if err != nil {
			return upgradeReport{}, err
		}
		// With none for this machine, Begin names the one that is needed.
		here := max(0, slices.IndexFunc(binaries, func(b release.Binary) bool { return b.Arch == release.Here() }))
		request.Fetch = upgrade.FromDepot(u.depot(), binaries[here])
	} else {
		source, err := upgrade.OpenSource(ctx, where, u.sha256, trustedKeys(ctx, u.DataDir))
		if err != nil {
			return upgradeReport{}, err
		}
		request.Fetch = func(ctx context.Context, path string) (release.Binary, error) {
			return source.Fetch(ctx, release.Here(), path)
		}
	}
	attempt, err := u.in.Begin(ctx, request)
	switch {
	case errors.Is(err, upgrade.ErrCurrent):
		return upgradeReport{Note: attempt.To.Version + " is installed already"}, nil
	case err != nil:
		return upgradeReport{}, err
	case !daemon.Restart(ctx):
		return upgradeReport{Machine: &attempt, Note: "Skerry does not answer: the trial begins at its next start"}, nil
	case u.noWait:
		return upgradeReport{Machine: &attempt}, nil
	}
	if attempt, err = u.awaitVerdict(ctx); err == nil && attempt.State != upgrade.Confirmed {
		err = errSilent
	}
	return upgradeReport{Machine: &attempt}, err
}

// awaitVerdict returns once the trial is over, and the binary that won is up.
func (u upgrader) awaitVerdict(ctx context.Context) (a upgrade.Attempt, err error) {
	for began := time.Now(); ; {
		if a, err = u.in.Last(); err != nil || a.State != upgrade.OnTrial {
			break
		}
		progress.Show(fmt.Sprintf("Trying %s (start %d of %d, %s)", a.To.Version, a.Starts, upgrade.MaxStarts, time.Since(began).Round(time.Second)))
		if time.Since(began) > upgrade.MaxStarts*(a.Timeout+a.Watch)+5*time.Minute || !supervise.Sleep(ctx, 250*time.Millisecond) {
			return a, health.Problemf("see `skerry upgrade --status`", "the trial is not over; it goes on whenever Skerry runs")
		}
	}
	return a, errors.Join(err, awaitHealth(ctx, a.Excused, u.limits.Timeout))
}

func awaitHealth(ctx context.Context, excused []string, timeout time.Duration) error {
	progress.Show("Waiting for Skerry to start")
	for began := time.Now(); supervise.Sleep(ctx, 500*time.Millisecond); {
		err := daemon.Health(ctx, excused)
		if err == nil || time.Since(began) > timeout {
			return err
		}
	}
	return ctx.Err()
}

func (u upgrader) rollBack(ctx context.Context) (upgradeReport, error) {
	format, _ := datadir.FormatOf(u.DataDir) // with no data, any binary will do
	before := daemon.Status(ctx).Report
	to, restart, err := u.in.RollBack(ctx, format)
	if err != nil {
		return upgradeReport{}, err
	}
	report := upgradeReport{Note: to.Version + " is installed again. The data is as it was"}
	switch last, _ := u.in.Last(); {
	case restart && !daemon.Restart(ctx):
		report.Note += ".\nSkerry does not answer: restart it to run that binary"
	case u.noWait:
	case restart:
		err = awaitHealth(ctx, before.Broken(), u.limits.Timeout)
	case last.State == upgrade.OnTrial:
		_, err = u.awaitVerdict(ctx)
	}
	return report, err
}

func (u upgrader) report(ctx context.Context) (report upgradeReport, err error) {
	if last, err := u.in.Last(); err != nil {
		return report, err
	} else if last.State != "" {
		report.Machine = &last
	}
	if rollout, err := askRollout(ctx); err == nil && rollout.ID != "" { // an agent has nobody to ask
		report.Cluster = &rollout
	}
	if report == (upgradeReport{}) {
		report.Note = "There has been no upgrade"
	}
	return report, nil
}

func (r upgradeReport) print(w io.Writer) {
	if a := r.Machine; a != nil {
		switch a.State {
		case upgrade.Confirmed:
			fmt.Fprintf(w, "Upgraded from %s to %s\n", a.From.Version, a.To.Version)
		case upgrade.RolledBack:
			fmt.Fprintf(w, "The upgrade from %s to %s was rolled back: %s\n", a.From.Version, a.To.Version, a.Cause)
		default:
			fmt.Fprintf(w, "%s is on trial in place of %s\n", a.To.Version, a.From.Version)
		}
		if a.Snapshot != "" {
			fmt.Fprintf(w, "The snapshot from before it is %s\n", a.Snapshot)
		}
	}
	if r.Cluster != nil {
		printRollout(w, *r.Cluster)
	}
	if r.Note != "" {
		fmt.Fprintln(w, r.Note)
	}
}
