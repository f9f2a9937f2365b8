// Package volumes makes and deletes the folders of local-path volumes.
package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/wire"
)

// Records is a folder with a file for each volume that this node has made, which holds its path.
type Records string

// check refuses a path that the provisioner would not have chosen.
func check(v wire.Volume) error {
	if !filepath.IsAbs(v.Path) || filepath.Clean(v.Path) != v.Path || !strings.HasPrefix(v.Name, "pvc-") || !strings.HasPrefix(filepath.Base(v.Path), v.Name+"_") {
		return fmt.Errorf("%q is not the folder of the volume %q", v.Path, v.Name)
	}
	return nil
}

// Make makes a volume's folder, once. If that has gone since, as when its disk
// is not mounted, the pod must fail rather than start on an empty one.
func (r Records) Make(v wire.Volume) error {
	record := filepath.Join(string(r), v.Name)
	if _, err := os.Stat(record); check(v) != nil || err == nil {
		return check(v)
	}
	// Any user in a pod may write to it, so no user of the host may reach it.
	if err := errors.Join(atomicfile.MkdirAll(v.Path, 0o700), os.Chmod(v.Path, 0o777), atomicfile.SyncDir(v.Path)); err != nil {
		return err
	}
	return atomicfile.Write(record, []byte(v.Path), 0o600)
}

// Folders lists the volumes' folders.
func (r Records) Folders() (folders []string) {
	records, _ := os.ReadDir(string(r)) // a node that has made none has no records
	for _, record := range records {
		if path, _ := os.ReadFile(filepath.Join(string(r), record.Name())); check(wire.Volume{Name: record.Name(), Path: string(path)}) == nil {
			folders = append(folders, string(path))
		}
	}
	return folders
}

// Delete removes a volume's folder. It follows no link, and enters no mount.
func (r Records) Delete(v wire.Volume) error {
	if err := check(v); err != nil {
		return err
	}
	parent, err := filepath.EvalSymlinks(filepath.Dir(v.Path))
	if err == nil {
		err = removeUnmounted(filepath.Join(parent, filepath.Base(v.Path)))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot delete the volume %s: %w", v.Name, err)
	}
	return os.RemoveAll(filepath.Join(string(r), v.Name))
}

func removeUnmounted(dir string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return err
	}
	if len(mounts) > 0 {
		return health.Problemf("unmount it", "something is mounted at %s", mounts[0].Mountpoint)
	}
	return errors.Join(os.RemoveAll(dir), atomicfile.SyncDir(filepath.Dir(dir)))
}
