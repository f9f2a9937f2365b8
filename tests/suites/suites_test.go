package suites

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"skerry/internal/ociimage"
	"skerry/tests/harness"
	"skerry/tests/standin"
)

// workDir has what scripts/suites.sh builds, and the logs.
const workDir = ".cache/suites"

func program(t *testing.T, name string) ociimage.File {
	return standin.Copy(t, filepath.Join(workDir, "bin", name))
}

// run runs a suite in a host and returns its log. Its exit code says only that
// some test has failed, which judge tells better.
func run(t *testing.T, h *harness.Host, logName, suite string, args ...string) string {
	h.WriteFile(t, "/usr/local/bin/"+suite, string(program(t, suite).Data), 0o755)
	log, err := os.Create(harness.InRepository(filepath.Join(workDir, logName+".log")))
	harness.Must(t, err)
	defer log.Close()
	t.Logf("the log is %s", log.Name())
	cmd := h.Command(context.Background(), suite, args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		harness.Must(t, err)
	}
	text, err := os.ReadFile(log.Name())
	harness.Must(t, err)
	return string(text)
}

// judge wants every test that ran to have passed, but for those with a known
// cause, and those to have failed.
func judge(t *testing.T, passed map[string]bool, causes map[string]string) {
	count := 0
	for _, name := range slices.Sorted(maps.Keys(passed)) {
		switch cause, known := causes[name]; {
		case passed[name] && known:
			t.Errorf("%s passes, but is listed as failing", name)
		case passed[name]:
			count++
		case known:
			t.Logf("%s fails: %s", name, cause)
		default:
			t.Errorf("%s fails", name)
		}
	}
	if t.Logf("%d of %d tests passed", count, len(passed)); len(passed) == 0 {
		t.Error("no test ran")
	}
}
