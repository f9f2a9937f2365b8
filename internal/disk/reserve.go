package disk

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// reserveBytes is enough for a start: helper programs, certificates and the datastore's log.
	reserveBytes = 64 << 20
	// fullBytes is what a disk that takes no more may still show as free.
	fullBytes = 4 << 20
)

// Reserve is a file that holds space back, so that Skerry can start on a disk
// that something has filled. It is allocated but never written.
type Reserve string

func (r Reserve) space() (s space, usable bool) {
	s, err := spaceOf(filepath.Dir(string(r)))
	return s, err == nil && s.size > 0 && !s.inMemory
}

// Spend frees the space if the disk is nearly full, and reports whether it did.
func (r Reserve) Spend() bool {
	s, usable := r.space()
	return usable && s.free < reserveBytes && os.Remove(string(r)) == nil
}

// Keep takes the space when there is plenty, and says what is wrong with the disk.
func (r Reserve) Keep() error {
	s, usable := r.space()
	dir := filepath.Dir(string(r))
	switch {
	case !usable:
	case s.readOnly:
		return errReadOnly(dir)
	case s.fullAfter(0):
		return errFull(dir)
	case s.free > 8*reserveBytes:
		r.take()
	}
	return nil
}

// take leaves an empty file where space cannot be allocated.
func (r Reserve) take() {
	if info, err := os.Stat(string(r)); err == nil && info.Size() == reserveBytes {
		return
	}
	if file, err := os.OpenFile(string(r), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		defer file.Close()
		_ = unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes)
	}
}
