package bundle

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

// checkRoom refuses to fill the disk that dir is on, or would be made on.
func checkRoom(dir string, need int64) error {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return checkRoom(parent, need)
	}
	if err != nil || need == 0 || stat.Blocks == 0 { // some file systems give no size
		return err
	}
	free, reserve := int64(stat.Bavail*uint64(stat.Bsize)), int64(stat.Blocks*uint64(stat.Bsize)/100*evictionPercent)
	if need > free-reserve {
		return health.Problemf("free some space; `skerry bundle list` shows what earlier bundles left",
			"there is too little disk for %s: the bundle needs %s, %s is free, and %s must stay so or pods are evicted",
			dir, progress.Size(need), progress.Size(free), progress.Size(reserve))
	}
	return nil
}
