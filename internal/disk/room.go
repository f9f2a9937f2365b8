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

// evictionPercent is the share of a disk below which the kubelet evicts pods.
const evictionPercent = 5

// NeedRoom refuses to fill the disk that dir is on, or would be made on.
func NeedRoom(dir string, bytes int64) error {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return NeedRoom(parent, bytes)
	}
	if err != nil || bytes == 0 || stat.Blocks == 0 { // some file systems give no size
		return err
	}
	free, reserve := int64(stat.Bavail*uint64(stat.Bsize)), int64(stat.Blocks*uint64(stat.Bsize)/100*evictionPercent)
	if bytes > free-reserve {
		return health.Problemf("free some space on that disk",
			"there is too little disk for %s: %s is needed, %s is free, and %s must stay so or pods are evicted",
			dir, progress.Size(bytes), progress.Size(free), progress.Size(reserve))
	}
	return nil
}
