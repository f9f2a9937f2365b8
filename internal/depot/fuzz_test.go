package depot

import (
	"bytes"
	"path/filepath"
	"testing"
)

func FuzzCatalog(f *testing.F) {
	f.Add([]byte(`{"version":1,"entries":[{"kind":"binary","name":"v1.0.0/amd64","blobs":[{"digest":"sha256:../a","size":1}]},{"kind":"image","name":"a","serial":2}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		catalog, err := ParseCatalog("f", text)
		if err != nil {
			return
		}
		_, _ = catalog.Binaries(), Catalog{}.Lacks(catalog)
		for _, e := range catalog {
			for _, blob := range e.Blobs {
				if path := Depot("d").Path(blob.Digest); filepath.Dir(path) != "d/blobs" {
					t.Errorf("a blob is at %s", path)
				}
			}
		}
		if again, err := ParseCatalog("f", catalog.Marshal()); err != nil || !bytes.Equal(again.Marshal(), catalog.Marshal()) {
			t.Errorf("%v came back as %v: %v", catalog, again, err)
		}
	})
}
