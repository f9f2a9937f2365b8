package manifests

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

const (
	maxFileBytes = 16 << 20
	maxDepth     = 16
)

// stamp changes when a file's content may have.
type stamp struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

// scan lists the manifests under dir by their relative paths. It follows
// links, and leaves out hidden files and those that have a .skip beside them.
func scan(dir string) (map[string]stamp, error) {
	found := map[string]stamp{}
	var walk func(relative string, above []fs.FileInfo) error
	walk = func(relative string, above []fs.FileInfo) error {
		entries, err := os.ReadDir(filepath.Join(dir, relative))
		errs := []error{err}
		for _, entry := range entries {
			name := filepath.Join(relative, entry.Name())
			info, err := os.Stat(filepath.Join(dir, name))
			var stat unix.Stat_t
			switch {
			case err != nil, strings.HasPrefix(entry.Name(), "."), slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == entry.Name()+".skip" }):
			case info.IsDir() && len(above) < maxDepth && !slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
				errs = append(errs, walk(name, append(above, info)))
			case !info.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) && unix.Stat(filepath.Join(dir, name), &stat) == nil:
				found[name] = stamp{stat.Ino, stat.Size, stat.Ctim}
			}
		}
		return errors.Join(errs...)
	}
	top, err := os.Stat(dir)
	if err != nil {
		return found, os.MkdirAll(dir, 0o700)
	}
	return found, walk("", []fs.FileInfo{top})
}

// read refuses a file that may be only partly there, since what it lacks would be pruned.
func read(path string) ([]Object, error) {
	if beingWritten(path) {
		return nil, health.Problemf("none is needed once its writer closes it", "%s is still being written", path)
	}
	text, err := textfile.Read(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	if len(strings.TrimSpace(string(text))) == 0 {
		return nil, health.Problemf("fill it or remove it; to delete all of its objects, leave only a comment in it", "%s is empty", path)
	}
	return Parse(path, text)
}

// beingWritten asks for a lease, which the kernel refuses while anyone has the file open for writing.
func beingWritten(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }() // which ends the lease
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN)
}

// disabledBy reports whether --disable names a file's stem, or a folder that it is in.
func disabledBy(names []string, file string) bool {
	parts := strings.Split(strings.ToLower(strings.TrimSuffix(file, filepath.Ext(file))), "/")
	return slices.ContainsFunc(parts, func(part string) bool { return slices.Contains(names, part) })
}
