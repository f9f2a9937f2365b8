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
const Format = 1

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
	return lock, nil
}

func ensureFormat(dir paths.Data) error {
	path := dir.Join(formatFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return atomicfile.Write(path, fmt.Appendln(nil, Format), 0o644)
	}
	if err != nil {
		return err
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(data)))
	switch {
	case err != nil || format < 1:
		return health.Problemf(fmt.Sprintf("if this release wrote the directory, run: echo %d > %s", Format, path),
			"%s is damaged, so the data directory's format is unknown", path)
	case format > Format:
		return health.Problemf("run the newer Skerry that wrote it",
			"%s has format version %d, which is newer than this release's %d", dir, format, Format)
	}
	return nil
}
