package log

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestFileIsBounded(t *testing.T) {
	for _, linked := range []bool{false, true} {
		dir := t.TempDir()
		path := filepath.Join(dir, "log")
		want := map[string]string{"log": "line 8\nline 9\n", "log.1": "line 6\nline 7\n"}
		if linked {
			if err := os.Symlink("target", path); err != nil {
				t.Fatal(err)
			}
			want = map[string]string{"log": want["log"], "target": want["log"]}
		}
		file, err := OpenFile(path, 20)
		if err != nil {
			t.Fatal(err)
		}
		for i := range 10 {
			fmt.Fprintln(file, "line", i)
		}
		entries, _ := os.ReadDir(dir)
		for name, text := range want {
			if got, _ := os.ReadFile(filepath.Join(dir, name)); string(got) != text || len(entries) != len(want) {
				t.Errorf("linked %t: %s holds %q, among %v", linked, name, got, entries)
			}
		}
	}
}
