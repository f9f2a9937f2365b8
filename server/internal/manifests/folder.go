package manifests

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/internal/health"
	"skerry/internal/manifest"
)

// stamp changes when a file's content may have.
type stamp struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

// scan lists the manifests under dir by their relative paths.
func scan(dir string) (map[string]stamp, error) {
	found := map[string]stamp{}
	if _, err := os.Stat(dir); err != nil {
		return found, os.MkdirAll(dir, 0o700)
	}
	names, err := manifest.List(dir)
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Stat(filepath.Join(dir, name), &stat) == nil {
			found[name] = stamp{stat.Ino, stat.Size, stat.Ctim}
		}
	}
	return found, err
}

// packed is an object that waits for its turn. As JSON it takes a fraction of the memory.
type packed struct {
	ref   ref
	place string
	json  []byte
}

// readText refuses a file that may be only partly there, since what it lacks would be pruned.
func readText(path string) ([]byte, error) {
	if beingWritten(path) {
		return nil, health.Problemf("none is needed once its writer closes it", "%s is still being written", path)
	}
	return manifest.ReadText(path)
}

func pack(path string, text []byte) (objects []packed, err error) {
	if err := manifest.Each(path, text, func(o manifest.Object) {
		json, _ := o.MarshalJSON() // it was read from JSON
		objects = append(objects, packed{refOf(o), o.Place, json})
	}); err != nil {
		return nil, err
	}
	return objects, nil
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
