package disk

import (
	"errors"

	"golang.org/x/sys/unix"

	"skerry/internal/health"
)

// Takes says why dir would not take so many more bytes, and writes nothing.
// If in doubt, it leaves the answer to the write.
func Takes(dir string, bytes int64) error {
	if err := unix.Access(dir, unix.W_OK); errors.Is(err, unix.EROFS) || errors.Is(err, unix.EPERM) {
		return errReadOnly(dir)
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil || stat.Bavail*uint64(stat.Bsize) >= uint64(bytes)+fullBytes {
		return nil
	}
	// Only trying tells whether space is left that is kept for root.
	probe, err := unix.Open(dir, unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = errors.Join(unix.Fallocate(probe, 0, 0, bytes+fullBytes), unix.Close(probe))
	}
	if errors.Is(err, unix.ENOSPC) {
		return errFull(dir)
	}
	return nil
}

func errReadOnly(dir string) error {
	return health.Problemf("make it writable; `dmesg` may tell why it is not", "the disk of %s is read-only", dir)
}

func errFull(dir string) error {
	return health.Problemf("free some space on it", "the disk of %s is full", dir)
}
