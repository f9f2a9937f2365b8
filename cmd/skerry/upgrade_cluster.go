package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"skerry/airgap/bundle"
	"skerry/airgap/upgrade"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/progress"
	"skerry/internal/release"
	"skerry/internal/supervise"
	"skerry/internal/version"
)

func askRollout(ctx context.Context) (r upgrade.Rollout, err error) {
	err = askServer(ctx, http.MethodGet, upgrade.RolloutRoute, nil, &r)
	return r, err
}

func cancelRollout(ctx context.Context) (upgradeReport, error) {
	var r upgrade.Rollout
	if err := askServer(ctx, http.MethodDelete, upgrade.RolloutRoute, nil, &r); err != nil {
		return upgradeReport{}, err
	}
	if r.ID == "" {
		return upgradeReport{Note: "There has been no upgrade of the cluster"}, nil
	}
	return upgradeReport{Cluster: &r}, nil
}

func (u upgrader) upgradeCluster(ctx context.Context, where string) (report upgradeReport, err error) {
	if _, err := askRollout(ctx); err != nil {
		return report, err
	}
	r := upgrade.Rollout{Concurrency: u.concurrency, Limits: u.limits}
	if bundle.Is(where) {
		r.Binaries, err = u.binariesOf(ctx, where)
	} else {
		r.Binaries, err = u.stock(ctx, where)
	}
	if err != nil {
		return report, err
	}
	r.Release = r.Binaries[0].Version
	if slices.ContainsFunc(r.Binaries, func(b release.Binary) bool { return b.Version != r.Release }) {
		return report, health.Problemf("use the binaries of one release", "%s has binaries of several releases", where)
	}
	if err := askServer(ctx, http.MethodPost, upgrade.RolloutRoute, r, &r); err != nil {
		return report, err
	}
	if err := u.dropOldBinaries(ctx, r.Release); err != nil || u.noWait {
		return upgradeReport{Cluster: &r}, err
	}
	return awaitRollout(ctx, r)
}

// stock puts a source's binaries in the depot, from where the cluster fetches them.
func (u upgrader) stock(ctx context.Context, where string) (binaries []release.Binary, err error) {
	source, err := upgrade.OpenSource(ctx, where, u.sha256, trustedKeys(ctx, u.DataDir))
	if err != nil {
		return nil, err
	}
	change, err := u.depot().Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, change.Close()) }()
	var entries []depot.Entry
	var missing error
	for _, arch := range release.Architectures {
		b, err := source.Fetch(ctx, arch, change.Scratch())
		if errors.Is(err, fs.ErrNotExist) {
			missing = err
			continue
		}
		if err == nil {
			err = change.Adopt(b.Digest)
		}
		if err != nil {
			return nil, err
		}
		if binaries, entries = append(binaries, b), append(entries, depot.BinaryEntry(b)); source.Single() {
			break
		}
	}
	if len(binaries) == 0 {
		return nil, missing
	}
	return binaries, change.Commit(entries...)
}

// dropOldBinaries keeps the depot from filling with releases that nothing runs.
func (u upgrader) dropOldBinaries(ctx context.Context, wanted string) error {
	last, _ := u.in.Last() // then there is none
	versions := []string{wanted, version.Get().Version}
	if last.To.Version == wanted {
		versions = append(versions, last.From.Version)
	}
	change, err := u.depot().Begin(ctx)
	if err != nil {
		return err
	}
	catalog, err := change.Catalog()
	var removed []depot.Entry
	for _, b := range catalog.Binaries() {
		if !slices.Contains(versions, b.Version) {
			removed = append(removed, depot.Entry{Kind: depot.Binary, Name: depot.BinaryEntry(b).Name})
		}
	}
	return errors.Join(err, change.Commit(removed...), change.Close())
}

// awaitRollout outlasts this server's own restarts, and waits for no offline node.
func awaitRollout(ctx context.Context, r upgrade.Rollout) (upgradeReport, error) {
	for id := r.ID; ; {
		busy, waiting := inStep(r, upgrade.Upgrading), inStep(r, upgrade.Waiting)
		switch {
		case r.ID != id:
			return upgradeReport{Cluster: &r}, errors.New("another upgrade has taken this one's place")
		case r.Stopped != "" && len(busy) == 0:
			return upgradeReport{Cluster: &r}, errSilent
		case len(busy)+len(waiting) == 0:
			return upgradeReport{Cluster: &r}, nil
		}
		progress.Show(fmt.Sprintf("%d done, %d waiting, upgrading %s", len(inStep(r, upgrade.Done)), len(waiting), strings.Join(busy, ", ")))
		if !supervise.Sleep(ctx, time.Second) {
			return upgradeReport{Note: "The upgrade goes on. See `skerry upgrade --status`, or stop it with --cancel"}, errSilent
		}
		if now, err := askRollout(ctx); err == nil && now.ID != "" {
			r = now
		}
	}
}

func inStep(r upgrade.Rollout, step upgrade.Step) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Machines)), func(name string) bool { return r.Machines[name].Step != step })
}

func printRollout(w io.Writer, r upgrade.Rollout) {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "MACHINE\tROLE\t%s\tCAUSE\n", r.Release)
	for _, name := range slices.Sorted(maps.Keys(r.Machines)) {
		stage, role := r.Machines[name], "agent"
		if stage.Server {
			role = "server"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", name, role, stage.Step, oneLine(stage.Cause))
	}
	_ = table.Flush() // there is nowhere left to report to
	if r.Stopped != "" {
		fmt.Fprintf(w, "The cluster's upgrade has stopped: %s\nTo go on, run the same command again\n", oneLine(r.Stopped))
	} else if len(inStep(r, upgrade.Offline)) > 0 {
		fmt.Fprintln(w, "Nodes that are offline upgrade when they return")
	}
}

// oneLine makes another machine's words safe for a terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}
