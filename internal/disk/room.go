// Package disk keeps large writes from filling a disk.
package disk

import (
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skerry/internal/health"
	"skerry/internal/progress"
)

// sparePercent is the share of a disk that is left to pods and the datastore.
const sparePercent = 5

// Stat describes the file system that a folder is on, or would be made on.
func Stat(dir string) (stat unix.Statfs_t, err error) {
	err = unix.Statfs(dir+"/", &stat) // the slash refuses a plain file
	if parent := filepath.Dir(dir); parent != dir && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
		return Stat(parent)
	}
	return stat, err
}

// space is a disk's, in bytes.
type space struct {
	// size is zero on file systems that give none.
	size, free int64
	// freeForRoot includes what the file system keeps from other users.
	freeForRoot        int64
	readOnly, inMemory bool
}

func spaceOf(dir string) (space, error) {
	stat, err := Stat(dir)
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(stat.Bsize)) }
	s := space{size: bytes(stat.Blocks), free: bytes(stat.Bavail), readOnly: stat.Flags&unix.ST_RDONLY != 0, inMemory: stat.Type == unix.TMPFS_MAGIC}
	// ext4 shows as free up to 16 MiB that it gives to nobody.
	s.freeForRoot = max(s.free, bytes(stat.Bfree)-min(s.size/50, 16<<20))
	return s, err
}

// fullAfter reports whether the disk would be full with so many more bytes on it.
func (s space) fullAfter(bytes int64) bool { return s.size > 0 && s.free-bytes < fullBytes }

// Full reports whether the disk that dir is on takes no more, and its size.
func Full(dir string) (size int64, full bool) {
	s, err := spaceOf(dir)
	return s.size, err == nil && s.fullAfter(0)
}

// NeedRoom refuses to fill the disk that dir is on, or would be made on.
func NeedRoom(dir string, bytes int64) error {
	s, err := spaceOf(dir)
	if err != nil || bytes == 0 || s.size == 0 {
		return err
	}
	free, reserve := s.free, s.size/100*sparePercent
	if bytes > free-reserve {
		return health.Problemf("free some space on that disk",
			"there is too little disk for %s: %s is needed, %s is free, and %s must stay so for pods and the datastore",
			dir, progress.Size(bytes), progress.Size(free), progress.Size(reserve))
	}
	return nil
}
