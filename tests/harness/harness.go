// Package harness runs the real binary on hosts made of namespaces, for
// black-box tests. Whatever a test makes is removed when it ends, and a test
// that fails first prints the logs and the state of its hosts. What an
// interrupted run leaves is removed by the next.
//
//	c := harness.StartCluster(t, harness.NewHost(t))
//	c.RunPod(t, harness.Pod("web", "serve"))
//	c.Kubectl(t, "logs", "web")
package harness

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Patience bounds every wait. It is no measure of speed: only a test that
// fails waits this long. SKERRY_PATIENCE changes it.
var Patience = func() time.Duration {
	given, _ := time.ParseDuration(os.Getenv("SKERRY_PATIENCE"))
	return cmp.Or(given, 2*time.Minute)
}()

// Require skips the test if this machine cannot run clusters. Where the tests
// must run (CI=true or SKERRY_REQUIRE_CLUSTER=1), it fails the test instead.
func Require(t testing.TB) {
	t.Helper()
	giveUp := t.Skipf
	if os.Getenv("CI") == "true" || os.Getenv("SKERRY_REQUIRE_CLUSTER") == "1" {
		giveUp = t.Fatalf
	}
	if os.Geteuid() != 0 {
		giveUp("cluster tests need root: run `make test`")
	}
	for _, program := range []string{SkerryBinary(), WorkloadBinary()} {
		if _, err := os.Stat(program); err != nil {
			giveUp("cluster tests need %s: run `make test`", program)
		}
	}
}

// Slow skips a test that is too slow for CI, unless `make test-SUITE` runs it.
func Slow(t testing.TB, suite string) {
	t.Helper()
	if !InSuite(suite) {
		t.Skipf("this test is slow: run `make test-%s`", suite)
	}
}

// RequireTarget is Require for a test of others' suites, which only `make TARGET` builds.
func RequireTarget(t testing.TB, target string) {
	t.Helper()
	if !InSuite(target) {
		t.Skipf("this test needs upstream's suite: run `make %s`", target)
	}
	Require(t)
}

// InSuite reports whether `make test-SUITE`, or the conformance target of that name, is running.
func InSuite(suite string) bool { return os.Getenv("SKERRY_SUITE") == suite }

// SkerryBinary is the program under test: SKERRY_BIN, or else bin/skerry.
func SkerryBinary() string {
	if path := os.Getenv("SKERRY_BIN"); path != "" {
		return InRepository(path)
	}
	return InRepository("bin/skerry")
}

// WorkloadBinary is tests/workload, as make builds it, or else SKERRY_WORKLOAD.
func WorkloadBinary() string {
	return InRepository(cmp.Or(os.Getenv("SKERRY_WORKLOAD"), "bin/workload"))
}

// InRepository resolves a path that is relative to the root of the repository.
func InRepository(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	// Tests run in their package's folder.
	for dir, _ := os.Getwd(); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, path)
		}
	}
	return path
}

// Eventually calls check until it returns nil, and fails the test with the
// last error if that takes longer than Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Contains returns an error unless text holds every one of parts.
func Contains(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is missing from:\n%s", part, text)
		}
	}
	return nil
}
