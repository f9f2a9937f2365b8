package datadir

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/internal/atomicfile"
	"skerry/internal/paths"
	"skerry/internal/version"
)

func TestOpenLocksAndChecksTheFormat(t *testing.T) {
	dir := paths.Data(t.TempDir())
	lock, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Errorf("a second Open gave %v", err)
	}
	lock.Close()

	for text, want := range map[string]string{"2\n": "newer", "": "damaged", "x": "damaged"} {
		if err := os.WriteFile(dir.Join(formatFile), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		_, err := Open(dir)
		if after, _ := os.ReadFile(dir.Join(formatFile)); err == nil || !strings.Contains(err.Error(), want) || string(after) != text {
			t.Errorf("format %q gave %v and became %q", text, err, after)
		}
	}
}

func TestOpenSweepsOnlyWhatNobodyIsWriting(t *testing.T) {
	dir := paths.Data(t.TempDir())
	content, pipe := io.Pipe()
	written := make(chan error)
	go func() { written <- atomicfile.WriteFrom(dir.Join("server/db/live"), content, 0o600) }()
	_, err := pipe.Write([]byte("begun"))
	left := dir.Join("server/db/.left.new")
	if err := errors.Join(err, os.WriteFile(left, nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	lock, err := Open(dir)
	if err := errors.Join(err, lock.Close(), pipe.Close(), <-written); err != nil {
		t.Error(err)
	}
	if _, err := os.Stat(left); err == nil {
		t.Error("what a cut left is still there")
	}
}

func TestNowNeverPrecedesTheSavedTime(t *testing.T) {
	dir := paths.Data(t.TempDir())
	saved := time.Now().AddDate(3, 0, 0).Truncate(time.Second)
	if err := os.WriteFile(dir.Join("last-time"), []byte(saved.Format(time.RFC3339)), 0o644); err != nil {
		t.Fatal(err)
	}
	if got := Now(dir); !got.Equal(saved) {
		t.Errorf("got %v, want %v", got, saved)
	}
	if believe(dir, version.BuildTime().Add(-time.Hour)); !Now(dir).Equal(saved) {
		t.Errorf("after a step to before the build, got %v", Now(dir))
	}
	if BelieveClock(dir); Now(dir).After(time.Now()) {
		t.Errorf("with the clock believed, got %v", Now(dir))
	}
}

func TestMigrationGoesOnWhereItFailed(t *testing.T) {
	dir := paths.Data(t.TempDir())
	var ran []int
	step := func(n int) func(paths.Data) error {
		return func(paths.Data) error {
			if ran = append(ran, n); len(ran) == 2 {
				return os.ErrClosed
			}
			return nil
		}
	}
	steps := []func(paths.Data) error{step(1), step(2)}
	results := []error{setFormat(dir, 1), migrate(dir, steps), migrate(dir, steps), migrate(dir, steps)}
	if format, _ := FormatOf(dir); format != 3 || !slices.Equal(ran, []int{1, 2, 2}) || results[1] == nil || results[2] != nil {
		t.Fatalf("format %d after the steps %v: %v", format, ran, results)
	}
}
