package disk

import (
	"context"
	"io/fs"
	"path/filepath"
	"syscall"
)

// Usage adds up the space that folders on one disk take. They may be in use:
// it passes over what vanishes or cannot be read, and stops early if ctx ends.
func Usage(ctx context.Context, dirs ...string) (bytes int64) {
	linked := map[uint64]bool{}
	count := func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return ctx.Err()
		}
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			if !linked[stat.Ino] {
				bytes += stat.Blocks * 512
			}
			if stat.Nlink > 1 {
				linked[stat.Ino] = true
			}
		}
		return ctx.Err()
	}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, count) // only ctx fails it
	}
	return bytes
}
