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

const maxDepth = 16

// HasExtension reports whether a server would take a file of this name for a manifest.
func HasExtension(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// List returns the relative paths of the manifests under dir. It follows
// links, and leaves out hidden files and those that have a .skip beside them.
func List(dir string) (found []string, err error) {
	var walk func(relative string, above []fs.FileInfo) error
	walk = func(relative string, above []fs.FileInfo) error {
		entries, err := os.ReadDir(filepath.Join(dir, relative))
		errs := []error{err}
		for _, entry := range entries {
			name := filepath.Join(relative, entry.Name())
			info, err := os.Stat(filepath.Join(dir, name))
			switch {
			case err != nil, strings.HasPrefix(entry.Name(), "."), slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == entry.Name()+".skip" }):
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
	return found, err
}

// MaxBytes is the size of the largest manifest.
const MaxBytes = 16 << 20

// Read returns a file's cleaned text, and its objects.
func Read(path string) (text []byte, objects []Object, err error) {
	text, err = textfile.Read(path, MaxBytes)
	if err != nil {
		return nil, nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil, health.Problemf("fill it or remove it; to delete all of its objects, leave only a comment in it", "%s is empty", path)
	}
	objects, err = Parse(path, text)
	return text, objects, err
}
