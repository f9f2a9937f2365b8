package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A table judges the figures of one column, alone or against those of a base.
type table struct {
	base, ours string
	// others are shown if they were measured.
	others []string
	rows   []row
}

type row struct {
	measure
	target
}

// A target bounds a figure, or its ratio to the base. The zero value bounds nothing.
type target struct {
	limit           float64
	relative, least bool
}

func atMost(limit float64) target      { return target{limit: limit} }
func atMostTimes(limit float64) target { return target{limit: limit, relative: true} }

func (t target) String() string {
	if t == (target{}) {
		return ""
	}
	text := fmt.Sprint("at most ", t.limit)
	if t.least {
		text = fmt.Sprint("at least ", t.limit)
	}
	if t.relative {
		text += "×"
	}
	return text
}

func (t table) ratio(r *results, m measure) (float64, bool) {
	ours, measured := r.figure(t.ours, m)
	base, hasBase := r.figure(t.base, m)
	if ours == 0 { // nothing is within any multiple, even of nothing
		return 0, measured && hasBase
	}
	return ours / base, measured && base > 0
}

func (t table) verdict(r *results, row row) string {
	value, measured := r.figure(t.ours, row.measure)
	if row.relative {
		value, measured = t.ratio(r, row.measure)
	}
	switch {
	case row.target == target{}:
		return ""
	case !measured:
		return "not measured"
	case row.least && value >= row.limit, !row.least && value <= row.limit:
		return "pass"
	}
	return "miss"
}

// markdown is empty if none of the table was measured.
func (t table) markdown(r *results) string {
	isEmpty := func(column string) bool {
		return !slices.ContainsFunc(t.rows, func(row row) bool {
			_, measured := r.figure(column, row.measure)
			return measured
		})
	}
	if isEmpty(t.base) && isEmpty(t.ours) {
		return ""
	}
	columns, ratio := []string{t.ours}, []string(nil)
	if t.base != "" {
		columns, ratio = slices.Concat([]string{t.base}, slices.DeleteFunc(slices.Clone(t.others), isEmpty), columns), []string{"Ratio"}
	}
	lines := [][]string{slices.Concat([]string{""}, columns, ratio, []string{"Target", "Result"})}
	for _, row := range t.rows {
		cells := []string{string(row.measure)}
		for _, column := range columns {
			value, measured := r.figure(column, row.measure)
			cells = append(cells, cell(value, measured, ""))
		}
		if t.base != "" {
			value, measured := t.ratio(r, row.measure)
			cells = append(cells, cell(value, measured, "×"))
		}
		lines = append(lines, append(cells, row.String(), t.verdict(r, row)))
	}
	return markdown(lines)
}

func cell(value float64, measured bool, unit string) string {
	if !measured {
		return ""
	}
	return number(value) + unit
}

// number has three digits, or all those before the point.
func number(value float64) string {
	decimals := 2
	switch size := math.Abs(value); {
	case size >= 100 || size == 0:
		decimals = 0
	case size >= 10:
		decimals = 1
	case size < 0.1:
		decimals = 3
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

func markdown(lines [][]string) string {
	var text string
	for _, cells := range slices.Insert(lines, 1, slices.Repeat([]string{"-"}, len(lines[0]))) {
		text += "| " + strings.Join(cells, " | ") + " |\n"
	}
	return text + "\n"
}

// tables is the whole report.
func (r *results) tables() string {
	text := headline.markdown(r) + further.markdown(r) + r.processTable()
	for _, d := range dimensions() {
		text += d.table(r.method).markdown(r)
	}
	text += r.Machine + "\n" + r.Method + "\n"
	binaries := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.Jobs)) {
		o := r.Jobs[name]
		binaries[o.Binary] = true
		if o.Software != "" {
			text += fmt.Sprintf("Versions of %s: %s.\n", o.Column, o.Software)
		}
		if cause, _, _ := strings.Cut(o.Error, "\n"); cause != "" {
			text += fmt.Sprintf("%s failed: %s\n", name, cause)
		}
	}
	if len(binaries) > 1 {
		text += fmt.Sprintf("The figures come from %d builds of Skerry.\n", len(binaries))
	}
	return text
}

// processTable says where the idle memory is.
func (r *results) processTable() string {
	lines := [][]string{{"Host", "Process", "Memory, MiB"}}
	for _, name := range slices.Sorted(maps.Keys(r.Jobs)) {
		mib := r.Jobs[name].Processes
		largestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(mib[b], mib[a]), cmp.Compare(a, b)) }
		for _, process := range slices.SortedFunc(maps.Keys(mib), largestFirst) {
			lines = append(lines, []string{strings.TrimSuffix(name, "-idle"), "`" + process + "`", number(mib[process])})
		}
	}
	if len(lines) == 1 {
		return ""
	}
	return markdown(lines)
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
