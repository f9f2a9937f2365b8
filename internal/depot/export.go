package depot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skerry/internal/atomicfile"
)

// Export writes the entries of a kind as files under dir, unless they are there.
func (d Depot) Export(kind Kind, dir string) error {
	catalog, err := d.Catalog()
	for _, e := range catalog.Of(kind) {
		err = errors.Join(err, d.export(e, dir))
	}
	return err
}

func (d Depot) export(e Entry, dir string) error {
	if !filepath.IsLocal(e.Name) {
		return fmt.Errorf("the name of %s %q leads out of its folder", e.Kind, e.Name)
	}
	path, blob := filepath.Join(dir, e.Name), e.Blobs[0].Digest
	from, err := os.Open(d.Path(blob))
	if err != nil {
		return err
	}
	defer from.Close()
	if old, err := os.Open(path); err == nil {
		defer old.Close()
		if has, err := blob.Algorithm().FromReader(old); err == nil && has == blob {
			return nil
		}
	}
	return atomicfile.WriteFrom(path, from, 0o600)
}
