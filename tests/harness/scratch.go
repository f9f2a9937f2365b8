package harness

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"skerry/internal/nshost"
)

// Hosts and networks are kept under /var/tmp, because /tmp is often in memory.
const scratchParent, scratchPattern = "/var/tmp", "skerry-harness-*"

var sweepOnce sync.Once

// scratch returns a new folder for a host or a network. It stays locked while
// the test runs, which tells it from a leftover.
func scratch(t testing.TB) string {
	t.Helper()
	sweepOnce.Do(func() { removeLeftovers(t) })
	dir, err := os.MkdirTemp(scratchParent, scratchPattern)
	Must(t, err)
	lock, err := lockFolder(dir, syscall.LOCK_EX)
	Must(t, err)
	t.Cleanup(func() { Must(t, lock.Close()) })
	return dir
}

// removeLeftovers removes what a run left when it was interrupted or timed out:
// hosts outlive the process that made them.
func removeLeftovers(t testing.TB) {
	dirs, _ := filepath.Glob(filepath.Join(scratchParent, scratchPattern)) // the pattern is valid
	for _, dir := range dirs {
		// Anyone can make a folder of this name.
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() || info.Sys().(*syscall.Stat_t).Uid != 0 {
			continue
		}
		lock, err := lockFolder(dir, syscall.LOCK_EX|syscall.LOCK_NB)
		if err != nil {
			continue // in use
		}
		if err := errors.Join(removeHostOrNetwork(dir), lock.Close()); err != nil {
			t.Logf("cannot remove %s, left by an earlier run: %v", dir, err)
		}
	}
}

func removeHostOrNetwork(dir string) error {
	if host, err := nshost.Open(dir); err == nil {
		return host.Remove()
	}
	if network, err := nshost.OpenNetwork(dir); err == nil {
		return network.Remove()
	}
	return nil // another run has only just made it
}

func lockFolder(dir string, how int) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), how); err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, nil
}
