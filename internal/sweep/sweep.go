// Package sweep deletes files, and never follows a link or enters a mount.
package sweep

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Sweeper deletes, and notes what it had to leave.
type Sweeper struct {
	// Keep lists paths that stay, with all that is in them.
	Keep []string
	// Mounts are those that it stopped at.
	Mounts []string
}

// Remove deletes what matches the patterns in root, and the folders on the way
// to it once they are empty. Patterns are as for filepath.Match, part by part.
// Root itself stays, and may be a link or a mount.
func (s *Sweeper) Remove(root string, patterns ...string) error {
	dir, err := os.OpenFile(root, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	mount, err := mountOf(dir)
	if err != nil {
		return err
	}
	return s.sweep(dir, mount, patterns)
}

func (s *Sweeper) sweep(dir *os.File, mount string, patterns []string) error {
	names, err := dir.Readdirnames(-1)
	errs := []error{err}
	for _, name := range names {
		var whole bool
		var inside []string
		for _, pattern := range patterns {
			first, rest, _ := strings.Cut(pattern, "/")
			if matches, _ := filepath.Match(first, name); matches || first == name {
				whole, inside = whole || rest == "", append(inside, rest)
			}
		}
		if whole {
			inside = []string{"*"}
		}
		if len(inside) > 0 {
			errs = append(errs, s.remove(dir, name, mount, whole, inside))
		}
	}
	return errors.Join(errs...)
}

func (s *Sweeper) remove(dir *os.File, name, mount string, whole bool, inside []string) error {
	path, flags := filepath.Join(dir.Name(), name), 0
	if s.keeps(path) {
		return nil
	}
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		child := os.NewFile(uintptr(fd), path)
		defer child.Close()
		if own, err := mountOf(child); err != nil || own != mount {
			s.Mounts = append(s.Mounts, path)
			return err
		}
		if err := s.sweep(child, mount, inside); err != nil {
			return err
		}
		flags = unix.AT_REMOVEDIR
	case !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.ENOENT):
		return &fs.PathError{Op: "open", Path: path, Err: err}
	case !whole:
		return nil
	}
	switch err := unix.Unlinkat(int(dir.Fd()), name, flags); {
	case errors.Is(err, unix.EBUSY):
		s.Mounts = append(s.Mounts, path)
	case err != nil && !errors.Is(err, unix.ENOTEMPTY) && !errors.Is(err, unix.ENOENT):
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// keeps also knows a kept folder that was named by way of a link.
func (s *Sweeper) keeps(path string) bool {
	if len(s.Keep) == 0 {
		return false
	}
	here, err := os.Lstat(path)
	return slices.Contains(s.Keep, path) || err == nil && here.IsDir() && slices.ContainsFunc(s.Keep, func(kept string) bool {
		there, err := os.Stat(kept)
		return err == nil && os.SameFile(here, there)
	})
}

// mountOf tells mounts apart, which a device number does not for a bind mount.
// statx would need Linux 5.8.
func mountOf(f *os.File) (string, error) {
	info, err := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", f.Fd()))
	for line := range strings.Lines(string(info)) {
		if id, ok := strings.CutPrefix(line, "mnt_id:"); ok {
			return strings.TrimSpace(id), nil
		}
	}
	return "", errors.Join(fmt.Errorf("cannot tell whether %s is a mount", f.Name()), err)
}
