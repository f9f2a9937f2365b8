package datadir

import (
	"os"
	"strings"
	"testing"
	"time"

	"skerry/internal/paths"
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

func TestNowNeverPrecedesTheSavedTime(t *testing.T) {
	dir := paths.Data(t.TempDir())
	saved := time.Now().AddDate(3, 0, 0).Truncate(time.Second)
	if err := os.WriteFile(dir.Join("last-time"), []byte(saved.Format(time.RFC3339)), 0o644); err != nil {
		t.Fatal(err)
	}
	if got := Now(dir); !got.Equal(saved) {
		t.Errorf("got %v, want %v", got, saved)
	}
}
