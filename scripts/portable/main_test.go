package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	for name, c := range map[string]struct{ code, want string }{
		"large constant":  {`func f() int { return 8 << 30 }`, "overflows"},
		"narrower field":  {`import "syscall"; func f(t syscall.Timespec) int64 { return t.Sec }`, "int32"},
		"atomic function": {`import "sync/atomic"; func f(n *int64) { atomic.AddInt64(n, 1) }`, "unaligned"},
		"portable":        {`import "sync/atomic"; func f(n *atomic.Int64) { n.Add(8 << 30) }`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for file, text := range map[string]string{"go.mod": "module m\ngo 1.26\n", "m.go": "package m; " + c.code} {
				if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			problems, err := check(dir, []string{"."})
			if got := strings.Join(problems, "\n"); err != nil || !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
				t.Errorf("got %q, %v; want %q", got, err, c.want)
			}
		})
	}
}
