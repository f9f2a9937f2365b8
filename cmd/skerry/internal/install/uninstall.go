package install

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/airgap/upgrade"
	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/config"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/paths"
	"skerry/internal/service"
	"skerry/internal/sweep"
)

// Kept is something that an uninstall left, and why.
type Kept struct {
	Path string `json:"path"`
	What string `json:"what"`
}

// removal is one run of uninstall.
type removal struct {
	sweep.Sweeper
	service  service.Service
	settings *config.Settings
	purge    bool
	kept     []Kept
}

// Uninstall removes what Skerry made. The service's record and the binary go
// last, so that it can be run again after an error or a power cut.
func Uninstall(ctx context.Context, installed service.Service, settings *config.Settings, purge bool) ([]Kept, error) {
	r := &removal{service: installed, settings: settings, purge: purge, kept: []Kept{}}
	if err := r.stop(ctx); err != nil {
		return nil, err
	}
	for _, step := range []func() error{r.removeKubelet, r.removeKubeconfig, r.removeData, r.removeRun, r.removeService, r.removeBinary} {
		if err := step(); err != nil {
			return nil, health.Problemf("mend that, and run this again", "Skerry is stopped, but not all of it is removed: %w", err)
		}
	}
	for _, mount := range r.Mounts {
		r.kept = append(r.kept, Kept{mount, "a mount, with all that is in it"})
	}
	if installed.Name == "" {
		return r.kept, nil
	}
	return r.kept, installed.Reload(ctx)
}

func (r *removal) stop(ctx context.Context) error {
	if format, _ := datadir.FormatOf(r.settings.DataDir); format > datadir.Format {
		return health.Problemf("uninstall with the newer Skerry that wrote it", "%s has the newer format %d", r.settings.DataDir, format)
	}
	if r.service.Name != "" {
		if err := r.service.Retire(ctx); err != nil {
			return err
		}
	}
	if err := daemon.Killall(ctx); err != nil {
		return health.Problemf("run this again, after a reboot if need be", "nothing was deleted, because the pods could not be stopped: %w", err)
	}
	return host.StopPodSlices(ctx)
}

// keep notes a path, unless it is missing or an empty folder.
func (r *removal) keep(path, what string) (exists bool) {
	entries, err := os.ReadDir(path)
	if _, missing := os.Lstat(path); missing != nil || err == nil && len(entries) == 0 {
		return false
	}
	r.kept, r.Keep = append(r.kept, Kept{path, what}), append(r.Keep, path)
	return true
}

// tidy removes the folders in dir that are empty, dir too, and notes what else is there.
func (r *removal) tidy(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case slices.Contains(r.Keep, path) || slices.Contains(r.Mounts, path):
		case slices.ContainsFunc(slices.Concat(r.Keep, r.Mounts), func(kept string) bool { return strings.HasPrefix(kept, path+"/") }):
			r.tidy(path)
		case entry.IsDir() && slices.Contains([]string{"server", "agent"}, entry.Name()):
			r.tidy(path)
		case !entry.IsDir() || unix.Rmdir(path) != nil:
			r.keep(path, "yours")
		}
	}
	_ = unix.Rmdir(dir) // it stays unless it is empty
}

// removeFiles is for single files and whole folders.
func (r *removal) removeFiles(files ...string) (err error) {
	for _, file := range files {
		err = errors.Join(err, r.Remove(filepath.Dir(file), literal(filepath.Base(file))))
	}
	return err
}

// literal is a pattern that matches only name.
func literal(name string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(name)
}

// removeKubeconfig goes by Skerry's link: a file that it does not lead to is someone else's by now.
func (r *removal) removeKubeconfig() error {
	files := []string{paths.Kubeconfig}
	if target, _ := os.Readlink(paths.Kubeconfig); target != "" && target == r.settings.Server.Kubeconfig {
		files = []string{target, paths.Kubeconfig}
	} else if r.service.Role == "agent" { // which writes none
		return nil
	}
	return r.removeFiles(files...)
}

func (r *removal) removeRun() error { return r.removeFiles(paths.Run) }

func (r *removal) removeService() error {
	s, etc := r.service, filepath.Dir(paths.ConfigFile)
	var files []string
	if s.Name != "" {
		for _, link := range s.Links {
			if target, _ := os.Readlink(link); target == "skerry" {
				files = append(files, link)
			}
		}
		if s.Init == service.OpenRC {
			logs, _ := filepath.Glob(s.LogFile() + ".*") // names hold no pattern
			files = append(append(files, s.LogFile()), logs...)
		}
		if r.purge {
			files = append(files, s.File()+".d")
		} else {
			r.keep(s.File()+".d", "your drop-ins")
		}
		files = append(files, s.Files()...)
	}
	if r.purge {
		files = append(files, etc)
	}
	err := r.removeFiles(files...)
	r.tidy(etc)
	return err
}

func (r *removal) removeBinary() error {
	binary := r.service.Binary
	if binary == "" {
		var err error
		if binary, err = os.Executable(); err != nil {
			return err
		}
	}
	if err := r.Remove(filepath.Dir(binary), upgrade.Folder, stagingPrefix+"*"); err != nil {
		return err
	}
	if !r.service.OwnsBinary {
		r.keep(binary, "not from the installer; remove it, or its package")
		return nil
	}
	return r.removeFiles(binary)
}
