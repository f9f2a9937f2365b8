package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"skerry/internal/nshost"
)

// eachProcess visits every process in a host but the workload.
func eachProcess(h *host, visit func(nshost.Process) error) error {
	processes, err := h.Processes()
	if err != nil {
		return err
	}
	for _, p := range processes {
		if p.Name == "workload" {
			continue
		}
		// A short-lived child may be gone; its CPU time then counts in its parent.
		if err := visit(p); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESRCH) {
			return fmt.Errorf("measure %s: %w", p.Name, err)
		}
	}
	return nil
}

// memory is PSS in MiB.
type memory struct {
	anonymous, total float64
	// files is what the host keeps in /run, which is in memory.
	files float64
	// byProgram divides up the anonymous.
	byProgram map[string]float64
}

func readMemory(h *host) (memory, error) {
	m := memory{byProgram: map[string]float64{}}
	err := eachProcess(h, func(p nshost.Process) error {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", p.PID))
		if err != nil {
			return err
		}
		var total, anonymous, swapped float64
		for field, kib := range map[string]*float64{"Pss": &total, "Pss_Anon": &anonymous, "SwapPss": &swapped} {
			_, rest, _ := strings.Cut(string(rollup), "\n"+field+":")
			if _, err := fmt.Sscan(rest, kib); err != nil {
				return fmt.Errorf("read %s from smaps_rollup: %w", field, err)
			}
		}
		total, anonymous = total+swapped, anonymous+swapped
		m.total += total / 1024
		m.anonymous += anonymous / 1024
		m.byProgram[programOf(p)] += anonymous / 1024
		return nil
	})
	var run unix.Statfs_t
	err = errors.Join(err, unix.Statfs(h.Path("/run"), &run))
	m.files = float64(run.Blocks-run.Bfree) * float64(run.Bsize) / (1 << 20)
	return m, err
}

// programOf includes the subcommand, which tells Skerry's processes apart.
func programOf(p nshost.Process) string {
	name := filepath.Base(p.Args[0])
	if len(p.Args) > 1 && !strings.HasPrefix(p.Args[1], "-") {
		name += " " + p.Args[1]
	}
	return name
}

func readCPU(h *host) (used time.Duration, err error) {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on every architecture that Skerry runs on
	err = eachProcess(h, func(p nshost.Process) error {
		process, err := procfs.NewProc(p.PID)
		if err != nil {
			return err
		}
		stat, err := process.Stat()
		used += tick * time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime)
		return err
	})
	return used, err
}

// A cost is the wall time of some work, and a host's CPU time meanwhile.
type cost struct{ wall, cpu time.Duration }

func costOf(h *host, work func() error) (cost, error) {
	before, err := readCPU(h)
	if err != nil {
		return cost{}, err
	}
	began := time.Now()
	if err := work(); err != nil {
		return cost{}, err
	}
	wall := time.Since(began)
	after, err := readCPU(h)
	if err == nil && after < before {
		err = errors.New("a process ended meanwhile, and its CPU time is lost")
	}
	return cost{wall, after - before}, err
}
