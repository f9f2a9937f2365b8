package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/progress"
	"skerry/internal/supervise"
)

// outdatedFile names a process whose service has changed since it started. It
// lets a later run make up for one that was interrupted, or told not to start.
const outdatedFile = paths.Run + "/outdated"

func processIn(file string) int {
	text, _ := os.ReadFile(file)
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// runningProcess returns the node process, or 0. To try its lock would be to get in its way.
func runningProcess() int {
	pid := processIn(paths.RunLock)
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	if !slices.ContainsFunc(open, func(fd string) bool { target, _ := os.Readlink(fd); return target == paths.RunLock }) {
		return 0
	}
	return pid
}

func markOutdated() error {
	if pid := runningProcess(); pid != 0 {
		return os.WriteFile(outdatedFile, []byte(strconv.Itoa(pid)), 0o600)
	}
	return nil
}

func (i *installation) start(ctx context.Context) error {
	old := runningProcess()
	if old != 0 && !i.ForceRestart && old != processIn(outdatedFile) && sameFile(fmt.Sprintf("/proc/%d/exe", old), i.service.Binary) {
		i.sayf("The service runs as it is set up, so it is not restarted")
		old = 0
	} else {
		i.sayf("Starting %s", i.service.Name)
		if err := i.service.Restart(ctx); err != nil {
			return err
		}
	}
	if i.Wait == 0 {
		i.sayf("Not waiting for it. `skerry status` tells when it is ready")
		return nil
	}
	if err := i.awaitReady(ctx, old); err != nil {
		if tail := i.service.LogTail(context.WithoutCancel(ctx)); tail != "" {
			i.sayf("The log ends with:\n%s", tail)
		}
		return health.Problemf("see `skerry status` and `"+i.service.LogCommand()+"`, then run the installer again", "Skerry is installed, but %w", err)
	}
	i.sayNextStep()
	return nil
}

// awaitReady waits for a process other than old to report that all of it works.
func (i *installation) awaitReady(ctx context.Context, old int) error {
	const maxStarts = 3
	defer progress.Show("")
	waiting, cancel := context.WithTimeout(ctx, i.Wait)
	defer cancel()
	starts := map[int]bool{}
	why, told := errors.New("it has not started"), time.Now()
	for supervise.Sleep(waiting, 500*time.Millisecond) {
		if i.service.Failed(ctx) {
			return errors.New("its service has failed")
		}
		pid := processIn(paths.RunLock)
		if pid == old || pid == 0 {
			continue
		}
		if starts[pid] = true; len(starts) > maxStarts+1 { // the first may be from before
			return errors.New("it keeps stopping")
		}
		if why = daemon.Status(ctx).Err(); why == nil {
			return nil
		}
		if progress.Show("Waiting: " + why.Error()); time.Since(told) > time.Minute {
			progress.Show("")
			i.sayf("Still waiting: %v", why)
			told = time.Now()
		}
	}
	return fmt.Errorf("is not ready yet: %w", why)
}
