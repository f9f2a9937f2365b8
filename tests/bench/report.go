package main

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

var metrics = []struct {
	title, format string
	of            func(result) float64
	// target is the most that Skerry may take, as a multiple of stock; 0 for none.
	target float64
}{
	{"Memory (anonymous PSS), MiB", "%.0f", func(r result) float64 { return r.anonymousMiB }, 0.6},
	{"Total PSS, MiB", "%.0f", func(r result) float64 { return r.totalMiB }, 0},
	{"Idle CPU, % of a core", "%.1f", func(r result) float64 { return r.cpuPercent }, 0},
	{"Idle writes, KiB/min", "%.0f", func(r result) float64 { return r.kibPerMinute }, 0},
	{"Empty disk to a Service answering, s", "%.1f", func(r result) float64 { return r.startSeconds }, 1},
}

// table has a column for each result, and compares Skerry with stock if it has both.
func table(results []result) string {
	find := func(name string) int {
		return slices.IndexFunc(results, func(r result) bool { return r.name == name })
	}
	ours, baseline := find("skerry"), find("stock")

	var text strings.Builder
	row := func(title string, cell func(result) string, ratio, target string) {
		cells := []string{title}
		for _, r := range results {
			cells = append(cells, cell(r))
		}
		if ours >= 0 && baseline >= 0 {
			cells = append(cells, ratio, target)
		}
		text.WriteString("| " + strings.Join(cells, " | ") + " |\n")
	}
	row("", func(r result) string { return r.name }, "skerry / stock", "Target")
	row("-", func(result) string { return "-" }, "-", "-")
	row("Version", func(r result) string { return r.version }, "", "")
	for _, m := range metrics {
		var ratio, target string
		if ours >= 0 && baseline >= 0 {
			ratio, target = compare(m.of(results[ours]), m.of(results[baseline]), m.target)
		}
		row(m.title, func(r result) string { return fmt.Sprintf(m.format, m.of(r)) }, ratio, target)
	}
	return text.String()
}

func compare(ours, baseline, target float64) (ratio, verdict string) {
	if baseline > 0 {
		ratio = fmt.Sprintf("%.2f×", ours/baseline)
	}
	switch {
	case target == 0:
		return ratio, ""
	case ours <= target*baseline:
		return ratio, fmt.Sprintf("at most %g×: pass", target)
	default:
		return ratio, fmt.Sprintf("at most %g×: miss", target)
	}
}

// A figure is measured of Skerry alone.
type figure struct {
	title string
	value float64
	// target is the most that it may be; 0 for none.
	target float64
}

func figureTable(name string, figures []figure) string {
	text := "|  | skerry " + name + " | Target |\n| - | - | - |\n"
	for _, f := range figures {
		var verdict string
		switch {
		case f.target == 0:
		case f.value <= f.target:
			verdict = fmt.Sprintf("at most %g: pass", f.target)
		default:
			verdict = fmt.Sprintf("at most %g: miss", f.target)
		}
		text += fmt.Sprintf("| %s | %.1f | %s |\n", f.title, f.value, verdict)
	}
	return text
}

func describeMachine() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	var (
		name    unix.Utsname
		info    unix.Sysinfo_t
		cgroups unix.Statfs_t
	)
	if err := errors.Join(unix.Uname(&name), unix.Sysinfo(&info), unix.Statfs("/sys/fs/cgroup", &cgroups)); err != nil {
		return "", err
	}
	cpu := runtime.GOARCH
	if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
		cpu = cpus[0].ModelName
	}
	cgroupVersion := 1
	if cgroups.Type == unix.CGROUP2_SUPER_MAGIC {
		cgroupVersion = 2
	}
	return fmt.Sprintf("Machine: %d cores of %s, %.0f GiB, Linux %s, cgroup v%d.", runtime.NumCPU(), cpu,
		float64(info.Totalram)*float64(info.Unit)/(1<<30), unix.ByteSliceToString(name.Release[:]), cgroupVersion), nil
}
