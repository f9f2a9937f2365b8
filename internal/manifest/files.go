package manifest

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

const (
	maxDepth = 16
	// maxEntries also ends a walk through links that lead to the same folders again and again.
	maxEntries = 10_000
)

// HasExtension reports whether a server would take a file of this name for a manifest.
func HasExtension(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// List returns the relative paths of the manifests under dir. It follows
// links, and leaves out hidden files and those that have a .skip beside them.
func List(dir string) (found []string, err error) {
	seen := 0
	var walk func(relative string, above []fs.FileInfo) error
	walk = func(relative string, above []fs.FileInfo) error {
		entries, err := os.ReadDir(filepath.Join(dir, relative))
		errs := []error{err}
		for _, entry := range entries {
			if seen++; seen > maxEntries {
				break
			}
			_, skipped := slices.BinarySearchFunc(entries, entry.Name()+".skip", func(e fs.DirEntry, name string) int { return strings.Compare(e.Name(), name) })
			name := filepath.Join(relative, entry.Name())
			info, err := os.Stat(filepath.Join(dir, name))
			switch {
			case err != nil, strings.HasPrefix(entry.Name(), "."), skipped:
			case info.IsDir() && len(above) < maxDepth && !slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
				errs = append(errs, walk(name, append(above, info)))
			case !info.IsDir() && HasExtension(name):
				found = append(found, name)
			}
		}
		return errors.Join(errs...)
	}
	top, err := os.Stat(dir)
	if err == nil {
		err = walk("", []fs.FileInfo{top})
	}
	if seen > maxEntries {
		return nil, health.Problemf("move out what is no manifest, and check where its links lead", "%s holds more than %d files and folders", dir, maxEntries)
	}
	return found, err
}

// MaxBytes is the size of the largest manifest.
const MaxBytes = 16 << 20

// Read returns a file's cleaned text, and its objects.
func Read(path string) (text []byte, objects []Object, err error) {
	if text, err = ReadText(path); err == nil {
		objects, err = Parse(path, text)
	}
	return text, objects, err
}

// ReadText returns a file's cleaned text.
func ReadText(path string) ([]byte, error) {
	text, err := textfile.Read(path, MaxBytes)
	if err == nil && len(bytes.TrimSpace(text)) == 0 {
		return nil, health.Problemf("fill it or remove it; to delete all of its objects, leave only a comment in it", "%s is empty", path)
	}
	return text, err
}
