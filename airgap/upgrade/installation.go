// Package upgrade replaces Skerry's binary, and brings the old one back if the
// new one does not work.
//
// Until an upgrade is confirmed the installed binary stays the old one. It
// counts the new one's starts and runs it as a child, so the way back needs
// nothing of the new release, nor of the service manager.
package upgrade

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"skerry/internal/atomicfile"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/release"
)

// Folder is beside the installed binary, so that one rename switches it.
const Folder = ".skerry-upgrade"

const (
	nextSuffix     = ".next"
	previousSuffix = ".previous"
	recordVersion  = 1
)

// Installation is the path of the binary that the service runs.
type Installation string

// Here returns the installation that this process belongs to, and whether the
// process is its new binary on trial.
func Here() (in Installation, onTrial bool, err error) {
	path, err := os.Executable()
	if dir, suffix := filepath.Dir(path), filepath.Ext(path); filepath.Base(dir) == Folder {
		return Installation(filepath.Join(filepath.Dir(dir), strings.TrimSuffix(filepath.Base(path), suffix))), suffix == nextSuffix, err
	}
	return Installation(path), false, err
}

func (in Installation) dir() string { return filepath.Join(filepath.Dir(string(in)), Folder) }

func (in Installation) file(suffix string) string {
	return filepath.Join(in.dir(), filepath.Base(string(in))+suffix)
}

// State is how far an Attempt has come.
type State string

// The states of an Attempt.
const (
	OnTrial    State = "on-trial"
	Confirmed  State = "confirmed"
	RolledBack State = "rolled-back"
)

// Attempt is one upgrade of one machine.
type Attempt struct {
	State State          `json:"state"`
	From  release.Binary `json:"from"`
	To    release.Binary `json:"to"`
	// Cause is why it was rolled back, or why its latest start failed.
	Cause string `json:"cause,omitempty"`
	// Starts counts those that were not ended on request.
	Starts   int    `json:"starts"`
	Snapshot string `json:"snapshot,omitempty"`
	// Rollout names the cluster's upgrade that ordered it, if one did.
	Rollout string `json:"rollout,omitempty"`
	// Excused are the components that did not work before it either.
	Excused []string `json:"excused,omitempty"`
	Limits
}

// Limits say when a trial is over.
type Limits struct {
	// Timeout is how long the new release has to become healthy, at each start.
	Timeout time.Duration `json:"timeoutNanoseconds"`
	// Watch is how long it must then stay so.
	Watch time.Duration `json:"watchNanoseconds"`
}

type record struct {
	Version int `json:"version"`
	Attempt
	// FromFormat is the newest data format that From knows, and PreviousFormat
	// that of the binary that RollBack brings back.
	FromFormat     int `json:"fromFormat"`
	PreviousFormat int `json:"previousFormat,omitempty"`
}

// Last returns the latest attempt. It has no state if there has been none.
func (in Installation) Last() (Attempt, error) {
	r, err := in.read()
	return r.Attempt, err
}

// read takes a damaged record for none, which leaves the installed binary running.
func (in Installation) read() (r record, err error) {
	text, err := os.ReadFile(in.file(".json"))
	if errors.Is(err, fs.ErrPermission) {
		return r, health.Problemf("run it with sudo", "%w", err)
	}
	err = json.Unmarshal(text, &r)
	if r.Version > recordVersion {
		return record{}, health.Problemf("use the newer Skerry that wrote it", "%s is of a newer format, %d", in.file(".json"), r.Version)
	}
	if err != nil {
		r = record{}
	}
	return r, nil
}

func (in Installation) write(r record) error {
	r.Version = recordVersion
	text, _ := json.MarshalIndent(r, "", "  ") // strings and numbers cannot fail
	return atomicfile.Write(in.file(".json"), text, 0o600)
}

// ErrBusy means that an upgrade is under way.
var ErrBusy = health.Problemf("wait for it, or end it with `skerry upgrade --rollback`", "an upgrade is under way on this machine")

// lock is held while a binary is staged, and throughout a trial.
func (in Installation) lock(ctx context.Context) (*os.File, error) {
	if err := atomicfile.MkdirAll(in.dir(), 0o700); err != nil {
		return nil, health.Problemf("make its folder writable, and run this with sudo", "cannot replace %s: %w", in, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	lock, err := datadir.AwaitLock(ctx, in.dir())
	if errors.Is(err, datadir.ErrLocked) {
		return nil, ErrBusy
	}
	return lock, err
}

// confirm is safe to repeat after a power cut at any point.
func (in Installation) confirm(r record) error {
	if _, err := os.Stat(in.file(nextSuffix)); err == nil {
		if err := in.keepPrevious(); err != nil {
			return fmt.Errorf("keeping the old binary: %w", err)
		}
		if err := atomicfile.Rename(in.file(nextSuffix), string(in)); err != nil {
			return err
		}
	} else if now, err := release.Inspect(string(in)); err != nil || now.Digest != r.To.Digest {
		return errCalledOff
	}
	r.State, r.Cause, r.PreviousFormat = Confirmed, "", r.FromFormat
	_ = in.write(r) // the switch has happened, and the next start can tell
	return nil
}

func (in Installation) keepPrevious() error {
	previous := in.file(previousSuffix)
	if _ = os.Remove(previous); os.Link(string(in), previous) == nil {
		return atomicfile.SyncDir(in.dir())
	}
	old, err := os.Open(string(in)) // the file system has no hard links
	if err != nil {
		return err
	}
	defer old.Close()
	return atomicfile.WriteFrom(previous, old, 0o755)
}

var errCalledOff = errors.New("it was rolled back by hand")

// abandon frees the new binary's space first, for the disk may be full.
func (in Installation) abandon(r record, why error) error {
	_ = os.Remove(in.file(nextSuffix)) // it may be gone
	r.State, r.Cause = RolledBack, why.Error()
	return in.write(r)
}

// RollBack calls off a trial, or else installs the binary from before the last
// confirmed upgrade. The data, whose format is given, stays as it is. restart
// reports whether a running Skerry must be told.
func (in Installation) RollBack(ctx context.Context, dataFormat int) (to release.Binary, restart bool, err error) {
	r, err := in.read()
	if err != nil {
		return to, false, err
	}
	lock, busy := in.lock(ctx)
	if busy == nil {
		defer lock.Close()
	}
	if r.State == OnTrial && os.Remove(in.file(nextSuffix)) == nil {
		if busy != nil { // the trial notices
			return r.From, false, nil
		}
		return r.From, false, in.abandon(r, errCalledOff)
	}
	if busy != nil {
		return to, false, busy
	}
	if to, err = release.Inspect(in.file(previousSuffix)); err != nil {
		return to, false, health.Problemf("none is possible: only the last confirmed upgrade can be undone, and only once", "there is no earlier binary to return to")
	}
	if r.PreviousFormat != 0 && dataFormat > r.PreviousFormat {
		return to, false, health.Problemf("install "+to.Version+" on an empty data directory, and restore the snapshot from before the upgrade",
			"the data has been migrated to format %d, which %s cannot read", dataFormat, to.Version)
	}
	if err := atomicfile.Rename(in.file(previousSuffix), string(in)); err != nil {
		return to, false, err
	}
	return to, true, in.abandon(r, errCalledOff)
}
