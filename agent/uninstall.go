package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"skerry/agent/internal/volumes"
	"skerry/internal/config"
	"skerry/internal/paths"
)

// Volumes lists the folders of the local-path volumes that this node has made.
func Volumes(s *config.Settings) []string {
	return volumes.Records(s.DataDir.Join("agent", "volumes")).Folders()
}

// UnmountKubelet detaches what a kubelet that has stopped had mounted: pods'
// volumes, the disks that CSI drivers staged, and its folder on itself.
func UnmountKubelet() error {
	dir, err := filepath.EvalSymlinks(paths.Kubelet)
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return err
	}
	if err := unmountUnder(dir+"/pods/", dir+"/plugins/"); err != nil {
		return err
	}
	mounts, err := mountinfo.GetMounts(nil)
	for _, m := range mounts {
		onItself := func(parent *mountinfo.Info) bool {
			return parent.ID == m.Parent && parent.Major == m.Major && parent.Minor == m.Minor &&
				m.Root == filepath.Join(parent.Root, strings.TrimPrefix(dir, parent.Mountpoint))
		}
		if m.Mountpoint == dir && slices.ContainsFunc(mounts, onItself) {
			_ = unix.Unmount(dir, 0) // it stays if someone's mount is on it
		}
	}
	return err
}
