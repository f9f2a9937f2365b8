package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"skerry/internal/nshost"
	"skerry/tests/harness"
)

// A quantity is something that can leak.
type quantity struct {
	name string
	// tolerance is how much it may grow. In an hour's run, 20 to 30 lost links
	// and 120 to 180 pods of each node lie between the samples that are compared.
	tolerance int
	// settles says that it grows for as long as soakWarmUp.
	settles bool
}

var (
	liveHeap     = quantity{"KiB of heap", 3 << 10, true}
	anonymousRSS = quantity{"KiB of RSS", 16 << 10, true}
	goroutines   = quantity{"goroutines", 10, false}
	descriptors  = quantity{"descriptors", 5, false}
	diskUsed     = quantity{"KiB of disk", 4 << 10, true}
	inodesUsed   = quantity{"files", 10, false}
	mountsMade   = quantity{"mounts", 0, false}
	ruleLines    = quantity{"lines of rules", 30, false} // kube-proxy deletes chains late
)

type reading struct {
	of string // a process or a host
	quantity
	value int
}

// A soakSample has the same readings, in the same order, as every other.
type soakSample []reading

func (s soakSample) String() string {
	var text strings.Builder
	for i, r := range s {
		if i == 0 || r.of != s[i-1].of {
			fmt.Fprintf(&text, "\n%-15s", r.of)
		}
		fmt.Fprintf(&text, " %6d %s", r.value, r.name)
	}
	return strings.TrimPrefix(text.String(), "\n")
}

// soakedProcess must last the whole run: a restart would hide a leak.
type soakedProcess struct {
	host *harness.Host
	role string
	pid  int
}

func (p soakedProcess) String() string { return p.host.Name + "-" + p.role }

func (p soakedProcess) hasProfiles() bool { return p.role != "shim" }

func soakedProcesses(t *testing.T, h *harness.Host) (all []soakedProcess) {
	for _, p := range hostProcesses(t, h, func(p nshost.Process) bool { return len(p.Args) > 1 }) {
		switch {
		case isShim(p):
			all = append(all, soakedProcess{h, "shim", p.PID})
		case isControl(p):
			all = append(all, soakedProcess{h, "control", p.PID})
		case p.Args[1] == "server" || p.Args[1] == "agent":
			all = append(all, soakedProcess{h, "node", p.PID})
		}
	}
	if len(all) < 2 {
		t.Fatalf("%s runs only %v", h.Name, all)
	}
	return all
}

func (p soakedProcess) profile(t *testing.T, name string) []byte {
	t.Helper()
	client := http.Client{Timeout: harness.Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return p.host.DialContext(ctx, "unix", "/run/skerry/"+p.role+".sock")
		},
	}}
	resp, err := client.Get("http://skerry/debug/pprof/" + name)
	harness.Must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	harness.Must(t, err)
	return body
}

// saveProfiles leaves what `go tool pprof -base` needs to find a leak.
func saveProfiles(t *testing.T, processes []soakedProcess, when string) {
	for _, p := range processes {
		for _, name := range []string{"heap", "goroutine"} {
			if p.hasProfiles() {
				harness.Must(t, os.WriteFile(filepath.Join(t.ArtifactDir(), fmt.Sprintf("%s-%s-%s.pprof", p, name, when)), p.profile(t, name), 0o644))
			}
		}
	}
}

func numberAfter(t *testing.T, label string, text []byte) int {
	t.Helper()
	match := regexp.MustCompile(label + `\s*(\d+)`).FindSubmatch(text)
	if match == nil {
		t.Fatalf("%q is missing from %.200q", label, text)
	}
	number, err := strconv.Atoi(string(match[1]))
	harness.Must(t, err)
	return number
}

func takeSoakSample(t *testing.T, processes []soakedProcess, hosts ...*harness.Host) (s soakSample) {
	for _, p := range processes {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
		if err != nil {
			t.Fatalf("%s has ended: %v", p, err)
		}
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.pid))
		harness.Must(t, err)
		s = append(s, reading{p.String(), anonymousRSS, numberAfter(t, "RssAnon:", status)}, reading{p.String(), descriptors, len(open)})
		if p.hasProfiles() {
			s = append(s,
				reading{p.String(), goroutines, numberAfter(t, "profile: total", p.profile(t, "goroutine?debug=1"))},
				reading{p.String(), liveHeap, numberAfter(t, "# HeapAlloc =", p.profile(t, "heap?gc=1&debug=1")) >> 10})
		}
	}
	for _, h := range hosts {
		h.Sync(t) // what has been deleted is free only then
		var disk unix.Statfs_t
		harness.Must(t, unix.Statfs(h.Path(dataDir), &disk))
		s = append(s,
			reading{h.Name, diskUsed, int((disk.Blocks - disk.Bfree) * uint64(disk.Bsize) >> 10)},
			reading{h.Name, inodesUsed, int(disk.Files - disk.Ffree)},
			reading{h.Name, mountsMade, strings.Count(h.Run(t, "cat", "/proc/self/mountinfo"), "\n")},
			reading{h.Name, ruleLines, strings.Count(h.Run(t, "nft", "list", "ruleset"), "\n")})
	}
	return s
}

// expectFlat compares the first and the last quarter of the samples, each by
// its lowest reading: a leak raises that, and work in progress does not.
func expectFlat(t *testing.T, samples []soakSample, settled bool) {
	if len(samples) < 2 {
		t.Fatal("the run was too short to compare two samples")
	}
	quarter := max(1, len(samples)/4)
	for i, r := range samples[0] {
		var values []int
		for _, s := range samples {
			values = append(values, s[i].value)
		}
		early, late := slices.Min(values[:quarter]), slices.Min(values[len(values)-quarter:])
		t.Logf("%-15s %-15s %7d, then %7d (%+d)", r.of, r.name, early, late, late-early)
		if late-early > r.tolerance && (settled || !r.settles) {
			t.Errorf("%s has grown by more than %d %s: %v", r.of, r.tolerance, r.name, values)
		}
	}
}
