package upgrade

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"skerry/internal/datadir"
	"skerry/internal/disk"
	"skerry/internal/health"
	"skerry/internal/release"
)

// Request is an upgrade of this machine.
type Request struct {
	// Fetch writes a verified binary at path.
	Fetch func(ctx context.Context, path string) (release.Binary, error)
	// Prepare may refuse the attempt, and fills in its Snapshot and Excused.
	Prepare func(context.Context, *Attempt) error
	Rollout string
	Limits
}

// ErrCurrent means that the binary to upgrade to is the installed one.
var ErrCurrent = errors.New("this binary is installed already")

// Begin puts a binary on trial from Skerry's next start. If it fails, nothing has changed.
func (in Installation) Begin(ctx context.Context, request Request) (a Attempt, err error) {
	lock, err := in.lock(ctx)
	if err != nil {
		return a, err
	}
	defer lock.Close()
	r, err := in.read()
	if err != nil {
		return a, err
	}
	if r.State == OnTrial {
		return a, ErrBusy
	}
	a = Attempt{State: OnTrial, Rollout: request.Rollout, Limits: request.Limits}
	if a.From, err = release.Inspect(string(in)); err != nil {
		return a, err
	}
	next := in.file(nextSuffix)
	defer func() {
		if err != nil {
			_ = os.Remove(next) // it may not have come
		}
	}()
	in.removeLeftovers() // they take room too
	if err := disk.NeedRoom(in.dir(), a.From.Size+a.From.Size/4); err != nil {
		return a, err
	}
	if a.To, err = request.Fetch(ctx, next); err != nil {
		return a, err
	}
	switch {
	case a.To.Digest == a.From.Digest:
		return a, ErrCurrent
	case a.To.Arch != a.From.Arch:
		return a, health.Problemf("use "+release.FileName(a.From.Arch), "the binary is for %s, and this machine runs %s", a.To.Arch, a.From.Arch)
	}
	if err := request.Prepare(ctx, &a); err != nil {
		return a, err
	}
	return a, in.write(record{Attempt: a, FromFormat: datadir.Format, PreviousFormat: r.PreviousFormat})
}

// leftovers lists what is of no use while there is no trial.
func (in Installation) leftovers() (paths []string) {
	files, _ := os.ReadDir(in.dir()) // there may never have been an upgrade
	for _, file := range files {
		if strings.Contains(file.Name(), nextSuffix) || filepath.Ext(file.Name()) == ".new" {
			paths = append(paths, filepath.Join(in.dir(), file.Name()))
		}
	}
	return paths
}

func (in Installation) removeLeftovers() {
	for _, path := range in.leftovers() {
		_ = os.Remove(path)
	}
}

// reclaim frees the room of a binary whose staging a power cut has ended.
func (in Installation) reclaim(ctx context.Context) {
	if len(in.leftovers()) == 0 {
		return
	}
	lock, err := in.lock(ctx)
	if err != nil {
		return // one is being staged now
	}
	defer lock.Close()
	if r, err := in.read(); err == nil && r.State != OnTrial {
		in.removeLeftovers()
	}
}
