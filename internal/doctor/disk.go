package doctor

import (
	"fmt"

	"golang.org/x/sys/unix"

	"skerry/internal/config"
	"skerry/internal/disk"
)

const (
	gib      = 1 << 30
	moveData = "choose another place with --data-dir"
)

// volume describes the file system that holds a folder.
type volume struct {
	free, size                uint64
	readOnly, noExec, overlay bool
}

func checkDisk(s *config.Settings) []Check {
	data, err := volumeOf(string(s.DataDir))
	if err != nil {
		return failed(err.Error(), moveData)
	}
	// People mount another disk for images alone.
	if images, err := volumeOf(s.DataDir.Containerd()); err == nil {
		data.overlay = images.overlay
	}
	return judgeVolume(string(s.DataDir), data, usesOverlay(s.Node))
}

// volumeOf describes the file system that a folder is on, or would be made on.
func volumeOf(dir string) (volume, error) {
	stat, err := disk.Stat(dir)
	if err != nil {
		return volume{}, fmt.Errorf("cannot keep data in %s: %w", dir, err)
	}
	return volume{
		free:     stat.Bavail * uint64(stat.Bsize),
		size:     stat.Blocks * uint64(stat.Bsize),
		readOnly: stat.Flags&unix.ST_RDONLY != 0,
		noExec:   stat.Flags&unix.ST_NOEXEC != 0,
		overlay:  stat.Type == unix.OVERLAYFS_SUPER_MAGIC,
	}, nil
}

func judgeVolume(dir string, v volume, usesOverlay bool) []Check {
	space := fmt.Sprintf("%.1f of %.1f GiB free for %s", float64(v.free)/gib, float64(v.size)/gib, dir)
	switch {
	case v.readOnly:
		return failed(dir+" is on a read-only file system", "remount it writable, or "+moveData)
	case v.noExec:
		return failed(dir+" is on a file system mounted noexec, so no container can start", "remount it with exec, or "+moveData)
	case v.overlay && usesOverlay:
		return failed(dir+" is on overlayfs, which cannot hold containers' own overlays", "mount a disk or volume there, use --snapshotter=native, or "+moveData)
	case v.free < v.size/10 && v.free < 10*gib, v.free < gib/4:
		// Never a failure: a full disk is best cleaned up with the cluster running.
		return warned("only "+space+"; no new pod can start on a full disk", "free some space, or "+moveData)
	default:
		return passed(space)
	}
}
