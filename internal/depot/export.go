package depot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"

	"skerry/internal/atomicfile"
)

// Export writes the entries of a kind as files under dir, unless they are there.
func (d Depot) Export(kind Kind, dir string) error {
	catalog, err := d.Catalog()
	for _, e := range catalog.Of(kind) {
		err = errors.Join(err, d.ExportEntry(e, dir))
	}
	return err
}

// ExportEntry is Export for one entry, which need not be listed yet.
func (d Depot) ExportEntry(e Entry, dir string) error {
	if !filepath.IsLocal(e.Name) {
		return fmt.Errorf("the name of %s %q leads out of its folder", e.Kind, e.Name)
	}
	path, blob := filepath.Join(dir, e.Name), e.Blobs[0]
	if FileIs(path, blob.Digest) {
		return nil
	}
	from, err := os.Open(d.Path(blob.Digest))
	if err != nil {
		return err
	}
	defer from.Close()
	if err := atomicfile.WriteFrom(path, Checked(from, blob.Digest, blob.Size), 0o600); err != nil {
		return fmt.Errorf("%s %s: %w", e.Kind, e.Name, err)
	}
	return nil
}

// RemoveExported removes an entry's file, unless it is gone or is now the operator's own.
func RemoveExported(e Entry, dir string) error {
	if path := filepath.Join(dir, e.Name); filepath.IsLocal(e.Name) && FileIs(path, e.Blobs[0].Digest) {
		return os.Remove(path)
	}
	return nil
}

// FileIs reports whether path is a regular file with that digest.
func FileIs(path string, blob digest.Digest) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || blob.Validate() != nil {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	has, err := blob.Algorithm().FromReader(f)
	return err == nil && has == blob
}
