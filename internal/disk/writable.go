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
	if s, err := spaceOf(dir); err == nil && !s.takes(bytes, func() bool { return allocates(dir) }) {
		return errFull(dir)
	}
	return nil
}

// takes asks probe only what the figures leave open: whether this process gets the space that is kept for root.
func (s space) takes(bytes int64, probe func() bool) bool {
	if s.size == 0 {
		return probe()
	}
	asRoot := space{size: s.size, free: s.freeForRoot}
	return !s.fullAfter(bytes) || !asRoot.fullAfter(bytes) && probe()
}

// allocates tries for only a little, since an attempt that fails takes all there is for a moment.
func allocates(dir string) bool {
	probe, err := unix.Open(dir, unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = errors.Join(unix.Fallocate(probe, 0, 0, fullBytes), unix.Close(probe))
	}
	return !errors.Is(err, unix.ENOSPC)
}

func errReadOnly(dir string) error {
	return health.Problemf("make it writable; `dmesg` may tell why it is not", "the disk of %s is read-only", dir)
}

func errFull(dir string) error {
	return health.Problemf("free some space on it", "the disk of %s is full", dir)
}
