package payload

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/prometheus/procfs"
)

// Prune removes the folders of other releases beside dir, but for those from
// which a program runs: a shim still needs the runc beside it.
func Prune(dir string) error {
	root := filepath.Dir(dir)
	folders, err := os.ReadDir(root)
	if err != nil || len(folders) < 2 {
		return err
	}
	processes, err := procfs.AllProcs()
	if err != nil {
		return err
	}
	// By name, since the data directory may be reached through a link.
	used := map[string]bool{filepath.Base(dir): true}
	for _, p := range processes {
		program, _ := p.Executable() // it may have ended
		used[filepath.Base(filepath.Dir(program))] = true
	}
	for _, folder := range folders {
		if !used[folder.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(root, folder.Name())))
		}
	}
	return err
}
