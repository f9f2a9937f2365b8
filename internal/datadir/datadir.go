// Package datadir opens a data directory for one process, at a known format.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/paths"
)

// Format is the version of the data directory's layout.
const Format = len(migrations) + 1

// migrations[i] leads on from format i+1, and must be safe to repeat. A release
// must also work on the format before its own, which it finds during its trial.
var migrations = [...]func(paths.Data) error{}

const formatFile = "format-version"

// Open creates the data directory if need be, and locks it until the returned
// file is closed. It refuses, untouched, one in use or of a newer format.
func Open(dir paths.Data) (*os.File, error) {
	if err := atomicfile.MkdirAll(string(dir), 0o755); err != nil {
		return nil, health.Problemf("choose a writable --data-dir", "cannot create the data directory: %w", err)
	}
	lock, err := os.Open(string(dir))
	if err != nil {
		return nil, err
	}
	if err = tryLock(lock); errors.Is(err, ErrLocked) {
		err = health.Problemf("stop it first, or choose another --data-dir", "another Skerry is already running on %s", dir)
	}
	if err == nil {
		err = ensureFormat(dir)
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	for _, files := range ownFiles {
		atomicfile.Reclaim(string(dir), files)
	}
	return lock, nil
}

// ownFiles are in the folders where people put none. Commands, the IPAM plugin and an
// orphaned control process write there without this lock, so Reclaim goes by each file's own.
var ownFiles = []string{"*", "payload/*/*", "server/*", "server/db/*", "server/tls/*", "agent/*", "agent/cache/*", "agent/etc/containerd/*", "agent/tls/*", "agent/volumes/*"}

func ensureFormat(dir paths.Data) error {
	format, err := FormatOf(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return setFormat(dir, Format)
	case format > Format:
		return health.Problemf("run the newer Skerry that wrote it",
			"%s has format version %d, which is newer than this release's %d", dir, format, Format)
	}
	return err
}

// FormatOf returns the format that a data directory has.
func FormatOf(dir paths.Data) (int, error) {
	path := dir.Join(formatFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(data)))
	if err != nil || format < 1 {
		return 0, health.Problemf(fmt.Sprintf("if this release wrote the directory, run: echo %d > %s", Format, path),
			"%s is damaged, so the data directory's format is unknown", path)
	}
	return format, nil
}

func setFormat(dir paths.Data, format int) error {
	return atomicfile.Write(dir.Join(formatFile), fmt.Appendln(nil, format), 0o644)
}

// Migrate brings an open data directory to Format.
func Migrate(dir paths.Data) error { return migrate(dir, migrations[:]) }

func migrate(dir paths.Data, steps []func(paths.Data) error) error {
	format, err := FormatOf(dir)
	for ; err == nil && format <= len(steps); format++ {
		if err := steps[format-1](dir); err != nil {
			return fmt.Errorf("migrating %s from format %d: %w", dir, format, err)
		}
		err = setFormat(dir, format+1)
	}
	return err
}
