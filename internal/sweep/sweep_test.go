package sweep

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Mounts are in the cluster tests, which have a namespace to make them in.
func TestRemovesOnlyWhatMatchesAndFollowsNoLink(t *testing.T) {
	root := t.TempDir()
	var errs []error
	for _, file := range strings.Fields("ours/.hidden ours/deep/file ours/kept/file mixed/ours mixed/theirs emptied/ours outside/ours") {
		path := filepath.Join(root, file)
		errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600))
	}
	s := Sweeper{Keep: []string{root + "/alias"}}
	if err := errors.Join(append(errs,
		os.Symlink("../outside", root+"/ours/link"), os.Symlink("outside", root+"/linked"), os.Symlink("ours/kept", root+"/alias"),
		s.Remove(root, "ours", "mixed/o*", "emptied/ours", "linked/ours"), s.Remove(root+"/missing", "*"),
	)...); err != nil {
		t.Fatal(err)
	}
	var left []string
	_ = fs.WalkDir(os.DirFS(root), ".", func(path string, _ fs.DirEntry, err error) error { left = append(left, path); return err })
	if got := strings.Join(left, " "); got != ". alias linked mixed mixed/theirs ours ours/kept ours/kept/file outside outside/ours" {
		t.Errorf("left: %s", got)
	}
}
