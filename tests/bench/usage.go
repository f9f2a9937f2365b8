package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// usage is a reading of every process in a host but the workload.
type usage struct {
	at                     time.Time
	anonymousKiB, totalKiB int64
	cpu                    time.Duration
	bytesWritten           int64
}

func readUsage(ctx context.Context, h *host) (u usage, err error) {
	// Flushing puts each write in the window in which it was made.
	if err := h.sync(ctx); err != nil {
		return u, err
	}
	if u.bytesWritten, err = h.BytesWritten(); err != nil {
		return u, err
	}
	processes, err := h.Processes()
	if err != nil {
		return u, err
	}
	u.at = time.Now()
	for _, p := range processes {
		if p.Name == "workload" {
			continue
		}
		// A short-lived child may be gone; its CPU time then counts in its parent.
		if err := u.add(p.PID); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESRCH) {
			return u, fmt.Errorf("measure %s: %w", p.Name, err)
		}
	}
	return u, nil
}

func (u *usage) add(pid int) error {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every architecture that Skerry runs on
	process, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	stat, err := process.Stat()
	if err != nil {
		return err
	}
	u.cpu += tick * time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime)

	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	if err != nil {
		return err
	}
	for field, sum := range map[string]*int64{"Pss": &u.totalKiB, "Pss_Anon": &u.anonymousKiB} {
		var kib int64
		_, rest, _ := strings.Cut(string(rollup), "\n"+field+":")
		if _, err := fmt.Sscan(rest, &kib); err != nil {
			return fmt.Errorf("read %s from smaps_rollup: %w", field, err)
		}
		*sum += kib
	}
	return nil
}
