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

func (r Reserve) stat() (free uint64, readOnly bool, err error) {
	var stat unix.Statfs_t
	if err = unix.Statfs(filepath.Dir(string(r)), &stat); err == nil && (stat.Blocks == 0 || stat.Type == unix.TMPFS_MAGIC) {
		err = unix.ENOTSUP // it gives no size, or the reserve would be memory
	}
	return stat.Bavail * uint64(stat.Bsize), stat.Flags&unix.ST_RDONLY != 0, err
}

// Spend frees the space if the disk is nearly full, and reports whether it did.
func (r Reserve) Spend() bool {
	free, _, err := r.stat()
	return err == nil && free < reserveBytes && os.Remove(string(r)) == nil
}

// Keep takes the space when there is plenty, and says what is wrong with the disk.
func (r Reserve) Keep() error {
	free, readOnly, err := r.stat()
	dir := filepath.Dir(string(r))
	switch {
	case err != nil:
	case readOnly:
		return errReadOnly(dir)
	case free < fullBytes:
		return errFull(dir)
	case free > 8*reserveBytes:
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
