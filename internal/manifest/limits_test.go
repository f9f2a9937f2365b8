package manifest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"testing"
	"time"
)

// peakHeap is the most that work adds to the heap, when garbage is collected as in a server.
func peakHeap(work func()) (mebibytes uint64) {
	defer debug.SetGCPercent(debug.SetGCPercent(25))
	runtime.GC()
	heap := func() uint64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	before, done := heap(), make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for peak := before; ; peak = max(peak, heap()) {
		select {
		case <-done:
			return (peak - before) >> 20
		case <-time.After(time.Millisecond):
		}
	}
}

// schema is an object with three lines for each field, as a definition has.
func schema(fields int) string {
	var text strings.Builder
	text.WriteString("---\n" + head + "properties:\n")
	for i := range fields {
		fmt.Fprintf(&text, "      field%d:\n        type: string\n        description: This says what the field is for and what it may hold.\n", i)
	}
	return text.String()
}

func TestLargeFilesTakeLittleMemory(t *testing.T) {
	for name, c := range map[string]struct {
		text  string
		limit uint64
	}{
		"a full file":     {strings.Repeat(schema(7000), 21), 48},
		"a full document": {schema(33_000), 96},
	} {
		text := []byte(c.text)
		used := peakHeap(func() {
			if err := Each("f", text, func(Object) {}); err != nil {
				t.Error(err)
			}
		})
		if t.Logf("%s of %d KiB took %d MiB", name, len(text)>>10, used); used > c.limit {
			t.Errorf("%s took more than %d MiB", name, c.limit)
		}
	}
}

func TestTooManyObjects(t *testing.T) {
	if _, err := Parse("f", []byte(strings.Repeat("---\n"+head, maxObjects+1))); err == nil || !strings.HasPrefix(err.Error(), "f:20002: the file has more than 5000 objects") {
		t.Errorf("got %v", err)
	}
}

func TestLinksCannotMakeAFolderEndless(t *testing.T) {
	top := t.TempDir()
	for level := range maxDepth {
		dir, next := filepath.Join(top, fmt.Sprint(level)), fmt.Sprint("../", level+1)
		if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(dir+"/a.yaml", nil, 0o600), os.Symlink(next, dir+"/b"), os.Symlink(next, dir+"/c")); err != nil {
			t.Fatal(err)
		}
	}
	if found, err := List(top); found != nil || err == nil || !strings.Contains(err.Error(), "more than 10000 files") {
		t.Errorf("got %d files and %v", len(found), err)
	}
}
