package nshost

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrOff is returned for a host or network that is not running.
var ErrOff = errors.New("not running")

const allNamespaces = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
	unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP

const keeperFile = "running.json"

// keeper is the idle process that keeps a set of namespaces alive. All mounts
// and links are inside them, so the kernel clears up when it dies.
type keeper struct {
	PID int
	// Birth tells the process from a later one with the same PID.
	Birth   string
	Cgroups cgroups
}

// startKeeper starts cmd in new namespaces and calls prepare. The command must
// read a line before it settles down, and exit if none comes: a crash of ours
// then leaves nothing half made. Calling step sends it an earlier line, and
// waits for one in return.
func startKeeper(dir string, cmd *exec.Cmd, namespaces uintptr, prepare func(k *keeper, step func() error) error) error {
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr = "/", environment(), &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces, Setsid: true}
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make namespaces: %w", err)
	}
	release := func() error {
		_, err := stdin.Write([]byte("\n"))
		return err
	}
	step := func() error {
		err := release()
		if err == nil {
			_, err = stdout.Read(make([]byte, 1))
		}
		return err
	}
	k := &keeper{PID: cmd.Process.Pid, Birth: birth(cmd.Process.Pid)}
	if err = k.save(dir); err == nil {
		err = prepare(k, step)
	}
	if err == nil {
		err = release()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if stderr.Len() > 0 {
			err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
		}
		return errors.Join(err, stopKeeper(dir))
	}
	go func() { _ = cmd.Wait() }() // it only ever ends by being killed
	return nil
}

func (k *keeper) save(dir string) error { return save(filepath.Join(dir, keeperFile), k) }

func runningKeeper(dir string) (*keeper, error) {
	var k keeper
	err := load(filepath.Join(dir, keeperFile), &k)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !k.alive() {
		return nil, fmt.Errorf("%s is %w", dir, ErrOff)
	}
	return &k, err
}

// stopKeeper kills the keeper if it lives, and removes its cgroups either way.
func stopKeeper(dir string) error {
	var k keeper
	path := filepath.Join(dir, keeperFile)
	if err := load(path, &k); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if fd, err := k.open(); err == nil {
		err = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
		_ = unix.Close(fd)
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("kill process %d: %w", k.PID, err)
		}
	}
	err := retry(func() error {
		k.Cgroups.thaw()
		if k.alive() {
			return fmt.Errorf("process %d was killed but does not end", k.PID)
		}
		return k.Cgroups.remove()
	})
	if err != nil {
		return err
	}
	return os.RemoveAll(path)
}

func (k *keeper) alive() bool { return k.Birth != "" && birth(k.PID) == k.Birth }

func (k *keeper) proc(file string) string { return fmt.Sprintf("/proc/%d/%s", k.PID, file) }

// open returns a pidfd. Checking afterwards proves that it names our process.
func (k *keeper) open() (int, error) {
	fd, err := unix.PidfdOpen(k.PID, 0)
	if k.alive() {
		return fd, err
	}
	if err == nil {
		_ = unix.Close(fd)
	}
	return -1, ErrOff
}

func enter(dir string, namespaces int, f func() error) error {
	k, err := runningKeeper(dir)
	if err != nil {
		return err
	}
	return k.enter(namespaces, f)
}

// enter calls f on a thread that has joined some of the keeper's namespaces.
func (k *keeper) enter(namespaces int, f func() error) error {
	fd, err := k.open()
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return onSpareThread(func() error {
		// Threads share their root folder unless told otherwise.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("unshare the root folder: %w", err)
		}
		if err := unix.Setns(fd, namespaces); errors.Is(err, unix.ESRCH) {
			return ErrOff
		} else if err != nil {
			return fmt.Errorf("enter the namespaces of process %d: %w", k.PID, err)
		}
		return f()
	})
}

// onSpareThread calls f on a thread that ends with it.
func onSpareThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		err := errors.New("nshost: the function did not return")
		defer func() { result <- err }()
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			err = f()
			return
		}
		// The main thread never ends, and /proc/self speaks for it. Hold it,
		// so that the next try gets another.
		defer runtime.UnlockOSThread()
		err = onSpareThread(f)
	}()
	return <-result
}

// birth names the boot and moment in which a process began. It is empty for a
// process that has ended.
func birth(pid int) string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ""
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return ""
	}
	const state, startTime = 0, 19 // counted from the end of the name
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" || fields[state] == "X" {
		return ""
	}
	return strings.TrimSpace(string(boot)) + "/" + fields[startTime]
}

// describe reports false for a process that has ended.
func describe(pid int) (Process, bool) {
	// The arguments are blank for a moment during exec and exit.
	var args []byte
	for range 500 {
		if args, _ = os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); len(args) > 0 || birth(pid) == "" {
			break
		}
		time.Sleep(2 * time.Millisecond)
	}
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return Process{
		PID:  pid,
		Name: strings.TrimSuffix(string(name), "\n"),
		Args: strings.Split(strings.TrimSuffix(string(args), "\x00"), "\x00"),
	}, len(name) > 0 && len(args) > 0
}
