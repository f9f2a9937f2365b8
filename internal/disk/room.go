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

// Full reports whether the disk that dir is on takes no more, and its size.
func Full(dir string) (size int64, full bool) {
	stat, err := Stat(dir)
	return int64(stat.Blocks * uint64(stat.Bsize)), err == nil && stat.Blocks > 0 && stat.Bavail*uint64(stat.Bsize) < fullBytes
}

// NeedRoom refuses to fill the disk that dir is on, or would be made on.
func NeedRoom(dir string, bytes int64) error {
	stat, err := Stat(dir)
	if err != nil || bytes == 0 || stat.Blocks == 0 { // some file systems give no size
		return err
	}
	free, reserve := int64(stat.Bavail*uint64(stat.Bsize)), int64(stat.Blocks*uint64(stat.Bsize)/100*sparePercent)
	if bytes > free-reserve {
		return health.Problemf("free some space on that disk",
			"there is too little disk for %s: %s is needed, %s is free, and %s must stay so for pods and the datastore",
			dir, progress.Size(bytes), progress.Size(free), progress.Size(reserve))
	}
	return nil
}
