package datadir

import (
	"context"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"skerry/internal/paths"
	"skerry/internal/supervise"
)

// ErrLocked means that another process holds a lock.
var ErrLocked = errors.New("locked by another process")

// LockHost claims the host, whose sockets, links and cgroups serve one Skerry
// at a time. With ErrLocked it returns the holder's process id.
func LockHost() (lock *os.File, holder int, err error) {
	// Containers in user namespaces must be able to pass through the folder.
	if err := os.MkdirAll(paths.Run, 0o711); err != nil {
		return nil, 0, err
	}
	lock, err = os.OpenFile(paths.RunLock, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, 0, err
	}
	if err = tryLock(lock); err == nil {
		if err = lock.Truncate(0); err == nil {
			_, err = lock.WriteString(strconv.Itoa(os.Getpid()) + "\n")
		}
	}
	if err != nil {
		defer lock.Close()
		text, _ := io.ReadAll(lock)
		holder, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return nil, holder, err
	}
	return lock, 0, nil
}

// AwaitLock locks an existing file or folder, waiting for its holder to go.
func AwaitLock(ctx context.Context, path string) (*os.File, error) {
	lock, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for {
		if err = tryLock(lock); err == nil {
			return lock, nil
		}
		if !errors.Is(err, ErrLocked) || !supervise.Sleep(ctx, 50*time.Millisecond) {
			lock.Close()
			return nil, err
		}
	}
}

func tryLock(f *os.File) error {
	err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}
