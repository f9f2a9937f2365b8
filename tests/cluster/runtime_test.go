package cluster

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"skerry/tests/harness"
)

// scripts/build.sh sets these through a variable of Go's runtime, which a new Go may rename.
func TestGoRuntimeSettings(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	expectSampling := func(t *testing.T, want bool) {
		for _, p := range soakedProcesses(t, h) {
			if !p.hasProfiles() {
				continue
			}
			header, _, _ := strings.Cut(string(p.profile(t, "heap?debug=1")), "\n")
			if !strings.Contains(header, "@ heap/") || strings.HasSuffix(header, "@ heap/0") == want {
				t.Errorf("%s: want sampling to be %t: %s", p, want, header)
			}
		}
	}
	c := harness.StartCluster(t, h)

	t.Run("the heap refuses huge pages", func(t *testing.T) {
		if _, err := os.Stat("/sys/kernel/mm/transparent_hugepage"); err != nil {
			t.Skip("this kernel has no transparent huge pages")
		}
		// Go also marks its own tables so, but none of them is as large as the heap.
		marked := regexp.MustCompile(`(?m)^Anonymous: +\d{5,} kB\n(?:[A-Z].*\n)*?VmFlags:.* nh`)
		for _, p := range soakedProcesses(t, h) {
			maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", p.pid))
			harness.Must(t, err)
			if p.hasProfiles() && !marked.Match(maps) {
				t.Errorf("the heap of %s may get huge pages", p)
			}
		}
	})

	t.Run("the heap is sampled only on request", func(t *testing.T) {
		expectSampling(t, false)
		c.Server.Stop(t)
		harness.StartCluster(t, h, "--enable-pprof")
		expectSampling(t, true)
	})
}
