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
	// What a power cut left of an earlier one takes room too.
	left, _ := os.ReadDir(in.dir())
	for _, file := range left {
		if strings.Contains(file.Name(), nextSuffix) {
			_ = os.Remove(filepath.Join(in.dir(), file.Name()))
		}
	}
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
