package conformance

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"skerry/tests/harness"
)

func TestConformance(t *testing.T) {
	runSuite(t, "conformance", `\[Conformance\]`, 8)
}

func TestNetworkPolicy(t *testing.T) {
	// Each test starts nine pods and probes every pair.
	runSuite(t, "conformance-netpol", `^\[sig-network\] Netpol`, 3)
}

// slice is what CI runs: quick tests that need only busybox and pause, and that
// cross the datastore, the hub and the tunnel.
var slice = []string{
	"should have at least two untainted nodes",
	"should return chunks of results for list calls",
	"should be able to restart watching from the last resource version observed by the previous watch",
	"creating/deleting custom resource definition objects works",
	"should run a job to completion when tasks sometimes fail and are locally restarted",
	"should invoke init containers on a RestartAlways pod",
	"should support remote command execution over websockets",
	"should support retrieving logs from the container over websockets",
	"ConfigMap should be consumable via environment variable",
	"should be consumable from pods in env vars",
	"should provide host IP as an env var",
	"should project all components that make up the projection API",
}

func TestSlice(t *testing.T) {
	harness.RequireTarget(t, "conformance-slice")
	all := listTests(t, `\[Conformance\]`)
	var tests []string
	for _, part := range slice {
		found, _ := split(all, regexp.MustCompile(regexp.QuoteMeta(part)+` \[`))
		if len(found) != 1 {
			t.Fatalf("%d tests are named %q", len(found), part)
		}
		tests = append(tests, found...)
	}
	results := openResults(t, t.TempDir())
	logFile := startCluster(t, standIns(sliceRecipes)).run(t, "slice", tests, 2, results)
	if results.report(t, tests); t.Failed() {
		log, err := os.ReadFile(logFile)
		harness.Must(t, err)
		t.Logf("%s", log)
	}
}

var (
	alone = regexp.MustCompile(`\[(Serial|Disruptive)\]`)
	// These spend minutes seeing that nothing happens.
	waiting = regexp.MustCompile(`\[Slow\]|Probing container`)
)

// runSuite runs those of the matching tests that have yet to pass.
func runSuite(t *testing.T, suite, pattern string, procs int) {
	harness.RequireTarget(t, suite)
	focus, err := regexp.Compile(os.Getenv("SKERRY_FOCUS"))
	if err != nil {
		t.Fatalf("FOCUS must be a regular expression: %v", err)
	}
	if given := os.Getenv("SKERRY_PROCS"); given != "" {
		if procs, err = strconv.Atoi(given); err != nil || procs < 1 {
			t.Fatalf("PROCS must be a number above 0, not %q", given)
		}
	}
	kind := cmp.Or(os.Getenv("SKERRY_IMAGES"), "stand-in")
	images, ok := imageKinds[kind]
	if !ok {
		t.Fatalf("IMAGES must be stand-in or official, not %q", kind)
	}
	tests, _ := split(listTests(t, pattern), focus)
	if len(tests) == 0 {
		t.Fatalf("no test of this suite matches %q", focus)
	}
	// A pass speaks only for the build that earned it.
	binary, err := os.ReadFile(harness.SkerryBinary())
	harness.Must(t, err)
	build := sha256.Sum256(binary)
	results := openResults(t, filepath.Join(workDir, "results", fmt.Sprintf("%s-%x-%s", suite, build[:6], kind)))
	serial, parallel := split(slices.DeleteFunc(slices.Clone(tests), results.passed), alone)
	t.Logf("%d of %d tests are left to run; results and logs are in %s", len(serial)+len(parallel), len(tests), results.dir)
	t.Cleanup(func() { results.report(t, tests) })

	// Tests that need a cluster to themselves mostly wait, so they get a second one.
	t.Run("serial", func(t *testing.T) {
		t.Parallel()
		if len(serial) > 0 {
			startCluster(t, images).run(t, "serial", serial, 1, results)
		}
	})
	t.Run("parallel", func(t *testing.T) {
		t.Parallel()
		if len(parallel) == 0 {
			return
		}
		c := startCluster(t, images)
		slow, quick := split(parallel, waiting)
		for lane, tests := range map[string][]string{"slow": slow, "quick": quick} {
			t.Run(lane, func(t *testing.T) {
				if t.Parallel(); len(tests) > 0 {
					c.run(t, lane, tests, procs, results)
				}
			})
		}
	})
}

func split(tests []string, pattern *regexp.Regexp) (matching, others []string) {
	for _, test := range tests {
		if pattern.MatchString(test) {
			matching = append(matching, test)
		} else {
			others = append(others, test)
		}
	}
	return matching, others
}
