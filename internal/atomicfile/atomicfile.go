// Package atomicfile writes files so that a power cut leaves the old content
// or the new, never a mix.
package atomicfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Write replaces path with data. It spares the disk when nothing would change.
func Write(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm() == mode {
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
			return nil
		}
	}
	return WriteFrom(path, bytes.NewReader(data), mode)
}

// WriteFrom replaces path with what r yields. Missing folders are made private.
// A file has one writer at a time: the temporary name is fixed, so that the
// next write reclaims what a power cut left.
func WriteFrom(path string, r io.Reader, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, 0o700); err != nil {
		return err
	}
	temp := filepath.Join(dir, tempName(filepath.Base(path)))
	f, held, err := create(temp)
	if err != nil {
		return err
	}
	defer held.Close()
	_, err = io.Copy(f, r)
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
		return err
	}
	return SyncDir(dir)
}

func tempName(name string) string { return "." + name + ".new" }

// Reclaim removes from dir what a power cut left of writes to the files that
// match pattern, which may have folders. It spares writes that are under way.
func Reclaim(dir, pattern string) {
	folder, name := filepath.Split(pattern)
	left, _ := fs.Glob(os.DirFS(dir), folder+tempName(name)) // a bad pattern matches nothing
	for _, file := range left {
		removeAbandoned(filepath.Join(dir, file))
	}
}

// create makes a temporary file, which Reclaim spares until held is closed.
// That is read-only, since a program cannot run while it is open for writing.
func create(temp string) (f, held *os.File, err error) {
	for {
		_ = os.Remove(temp)
		if f, err = os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return nil, nil, err
		}
		if held, err = os.Open(temp); err == nil {
			_ = syscall.Flock(int(held.Fd()), syscall.LOCK_SH) // not every file system has locks
			if _, err = os.Stat(temp); err == nil {
				return f, held, nil
			}
			held.Close()
		}
		f.Close()
		if !errors.Is(err, fs.ErrNotExist) { // or else Reclaim came before the lock
			return nil, nil, err
		}
	}
}

func removeAbandoned(temp string) {
	f, err := os.OpenFile(temp, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer f.Close()
	if errors.Is(syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		return
	}
	// The name may have passed to the next write meanwhile.
	locked, _ := f.Stat()
	if named, err := os.Stat(temp); err == nil && os.SameFile(locked, named) {
		_ = os.Remove(temp) // it only takes room
	}
}

// MkdirAll is os.MkdirAll with each new folder made durable.
func MkdirAll(dir string, mode fs.FileMode) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MkdirAll(parent, mode); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the names in dir durable.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Rename is os.Rename made durable.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(SyncDir(filepath.Dir(to)), SyncDir(filepath.Dir(from)))
}
