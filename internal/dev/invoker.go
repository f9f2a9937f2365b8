package dev

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"skerry/internal/health"
	"skerry/internal/host"
)

// owner is whom a file belongs to.
type owner struct{ uid, gid int }

// invoker is the user behind sudo, or else this process's.
func invoker() owner {
	uid, err := strconv.Atoi(os.Getenv("SUDO_UID"))
	if err != nil {
		return owner{os.Getuid(), os.Getgid()}
	}
	gid, err := strconv.Atoi(os.Getenv("SUDO_GID"))
	if err != nil {
		gid = -1
	}
	return owner{uid, gid}
}

// home does not trust HOME under sudo, which sets it to root's.
func (o owner) home() (string, error) {
	if home := os.Getenv("HOME"); home != "" && o.uid == os.Getuid() {
		return home, nil
	}
	id := strconv.Itoa(o.uid)
	if u, err := user.LookupId(id); err == nil {
		return u.HomeDir, nil
	}
	// A static program cannot ask a directory service itself.
	const homeField = 5
	entry, _ := host.Output(context.Background(), "getent", "passwd", id)
	if fields := strings.Split(entry, ":"); len(fields) > homeField {
		return fields[homeField], nil
	}
	return "", health.Problemf("name the file, as in `sudo KUBECONFIG=FILE skerry dev ...`", "user %s has no home folder", id)
}

// mkdirAll gives the folders that it makes to the owner.
func (o owner) mkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := o.mkdirAll(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.Lchown(dir, o.uid, o.gid)
}

// write replaces a file atomically. Unlike atomicfile's, the new one has its
// owner before it has its name, so a crash cannot lock the user out.
func (o owner) write(path string, data []byte, mode fs.FileMode) error {
	if err := o.mkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chown(o.uid, o.gid), f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}
