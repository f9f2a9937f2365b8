package upgrade

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"skerry/internal/release"
	"skerry/internal/version"
)

// stamped is a small Go binary that passes for a release.
func stamped(t *testing.T, name string) []byte {
	t.Helper()
	root, err := exec.Command("go", "env", "GOROOT").Output()
	must(t, err)
	data, err := os.ReadFile(strings.TrimSpace(string(root)) + "/bin/gofmt")
	must(t, err)
	return append(data, version.StampOpen+name+version.StampClose...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// begun returns v1 with v2 due for its trial.
func begun(t *testing.T) Installation {
	t.Helper()
	in := Installation(filepath.Join(t.TempDir(), "skerry"))
	must(t, os.WriteFile(string(in), stamped(t, "v1.0.0"), 0o755))
	leftover := filepath.Join(in.dir(), ".skerry.next.xz.new")
	must(t, errors.Join(os.Mkdir(in.dir(), 0o700), os.WriteFile(leftover, nil, 0o600)))
	_, err := in.Begin(t.Context(), Request{
		Prepare: func(context.Context, *Attempt) error { return nil },
		Fetch: func(_ context.Context, path string) (release.Binary, error) {
			if _, err := os.Stat(leftover); err == nil {
				t.Error("what a power cut left is still there")
			}
			must(t, os.WriteFile(path, stamped(t, "v2.0.0"), 0o755))
			return release.Inspect(path)
		},
	})
	must(t, err)
	return in
}

var healthy = Trial{
	Poll:   time.Millisecond,
	Run:    func(ctx context.Context, _ string) error { <-ctx.Done(); return nil },
	Health: func(context.Context, []string) error { return nil },
}

func expect(t *testing.T, in Installation, installed string, state State, cause string) {
	t.Helper()
	b, err := release.Inspect(string(in))
	must(t, err)
	last, err := in.Last()
	must(t, err)
	_, gone := os.Stat(in.file(nextSuffix))
	if b.Version != installed || last.State != state || !strings.Contains(last.Cause, cause) || gone == nil {
		t.Fatalf("%s is installed, the next binary has %v, and the record is %+v", b.Version, gone, last)
	}
}

// Each is what a power cut, or a person, may leave between two starts.
func TestTrialAfterAnInterruption(t *testing.T) {
	for what, c := range map[string]struct {
		leave     func(Installation) error
		installed string
		state     State
		cause     string
	}{
		"nothing":             {func(Installation) error { return nil }, "v2.0.0", Confirmed, ""},
		"the old one is kept": {Installation.keepPrevious, "v2.0.0", Confirmed, ""},
		"switched, but not recorded": {func(in Installation) error {
			return errors.Join(in.keepPrevious(), os.Rename(in.file(nextSuffix), string(in)))
		}, "v2.0.0", Confirmed, ""},
		"the new one is gone":     {func(in Installation) error { return os.Remove(in.file(nextSuffix)) }, "v1.0.0", RolledBack, "by hand"},
		"the new one is damaged":  {func(in Installation) error { return os.Truncate(in.file(nextSuffix), 1<<20) }, "v1.0.0", RolledBack, "damaged"},
		"a third has been put in": {func(in Installation) error { return os.WriteFile(string(in), stamped(t, "v3.0.0"), 0o755) }, "v3.0.0", RolledBack, "replaced"},
	} {
		t.Run(what, func(t *testing.T) {
			in := begun(t)
			must(t, c.leave(in))
			_, err := healthy.Hold(t.Context(), in)
			must(t, err)
			expect(t, in, c.installed, c.state, c.cause)
			if c.state == Confirmed {
				_, _, err := in.RollBack(t.Context(), 1)
				must(t, err)
				expect(t, in, "v1.0.0", RolledBack, "by hand")
			}
		})
	}
}

func TestNoRollBackPastAMigration(t *testing.T) {
	in := begun(t)
	_, err := healthy.Hold(t.Context(), in)
	must(t, err)
	if _, _, err := in.RollBack(t.Context(), 99); err == nil || !strings.Contains(err.Error(), "restore the snapshot") {
		t.Fatalf("got %v", err)
	}
	expect(t, in, "v2.0.0", Confirmed, "")
}

func TestNewerRecordIsLeftAlone(t *testing.T) {
	in := begun(t)
	const newer = `{"version":2,"state":"on-trial"}`
	must(t, os.WriteFile(in.file(".json"), []byte(newer), 0o600))
	outcome, err := healthy.Hold(t.Context(), in)
	_, refusal := in.Begin(t.Context(), Request{})
	if text, _ := os.ReadFile(in.file(".json")); outcome != Stay || err != nil || refusal == nil || string(text) != newer {
		t.Fatalf("got %v, %v and %v, and left %s", outcome, err, refusal, text)
	}
}
