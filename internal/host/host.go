// Package host reports facts about the machine that Skerry runs on.
//
// Each exported function is a thin layer over a decision that takes an fs.FS
// or plain values, so that tests can describe any machine.
package host

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// programTimeout bounds a host program that should answer at once.
const programTimeout = 10 * time.Second

// sbinFolders hold administrators' programs and are often left out of PATH.
var sbinFolders = []string{"/usr/local/sbin", "/usr/sbin", "/sbin"}

func rootFS() fs.FS { return os.DirFS("/") }

func exists(fsys fs.FS, name string) bool {
	_, err := fs.Stat(fsys, name)
	return err == nil
}

// read returns a file's trimmed text, or nothing if it cannot be read.
func read(fsys fs.FS, name string) string {
	data, err := fs.ReadFile(fsys, name)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}

// findProgram returns the first executable of that name in the folders.
func findProgram(name string, folders []string) string {
	for _, folder := range folders {
		if !filepath.IsAbs(folder) {
			continue
		}
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path
		}
	}
	return ""
}

func pathFolders() []string { return filepath.SplitList(os.Getenv("PATH")) }

// Output runs a host program from PATH or an sbin folder, briefly, and returns
// its trimmed standard output, even when it fails.
func Output(ctx context.Context, name string, args ...string) (string, error) {
	path := findProgram(name, append(pathFolders(), sbinFolders...))
	if path == "" {
		return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
	}
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}
