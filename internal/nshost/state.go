package nshost

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
)

const formatVersion = 1

type versioned struct {
	Version int             `json:"version"`
	State   json.RawMessage `json:"state"`
}

func save(path string, state any) error {
	raw, err := json.Marshal(state)
	if err != nil {
		return err
	}
	data, err := json.Marshal(versioned{Version: formatVersion, State: raw})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

func load(path string, state any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var file versioned
	if err := json.Unmarshal(data, &file); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if file.Version > formatVersion {
		return health.Problemf("use the release of Skerry that wrote it",
			"%s has format %d, and this release knows only %d", path, file.Version, formatVersion)
	}
	if err := json.Unmarshal(file.State, state); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// claim makes sure that dir holds nothing, since it will be deleted one day.
func claim(dir string) (string, error) {
	if dir == "" {
		return "", errors.New("nshost: no folder given")
	}
	if os.Geteuid() != 0 {
		return "", health.Problemf("run it with sudo", "making namespaces needs root")
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	if len(entries) > 0 {
		return "", fmt.Errorf("%s is not empty", dir)
	}
	return resolve(dir)
}

// resolve spells dir as the mount table does.
func resolve(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// RemoveTree deletes dir unless something is mounted in it. The marker file
// goes last, so that an interrupted removal can be opened and done again.
func RemoveTree(dir, marker string) error {
	dir, err := resolve(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Our own mounts exist only inside hosts, so these are someone else's.
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		return err
	}
	if len(mounts) > 0 {
		return health.Problemf("unmount it and try again",
			"will not delete %s: something is mounted at %s", dir, mounts[0].Mountpoint)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() == marker {
			continue
		}
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir)
}

// retry gives the kernel time to let go of something.
func retry(f func() error) error {
	deadline := time.Now().Add(time.Minute)
	for {
		if err := f(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
