package depot

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPutTakesOnlyWhatWasPromised(t *testing.T) {
	change, err := Depot(t.TempDir()).Begin(t.Context())
	must(t, err)
	blob := digest.FromString("text")
	for given, want := range map[string]error{"test": ErrMismatch, "tex": io.ErrUnexpectedEOF} {
		if err := change.Put(blob, 4, strings.NewReader(given)); !errors.Is(err, want) || change.Has(blob) {
			t.Errorf("%q: %v", given, err)
		}
	}
	if change.Put("sha256:../../x", 4, strings.NewReader("text")) == nil || change.Commit(Entry{Kind: Chart, Name: "a", Blobs: []Blob{{blob, 4}}}) == nil {
		t.Error("a bad digest, or an entry without its blob, was taken")
	}
	must(t, change.Put(blob, 4, strings.NewReader("text")))
	if must(t, change.Close()); change.Has(blob) {
		t.Error("a blob that was never listed has stayed")
	}
}

// Servers change their depots and copy each other's, in any order.
func TestCopiesAgree(t *testing.T) {
	for seed := range uint64(5) {
		random, depots := rand.New(rand.NewPCG(seed, 0)), []Depot{Depot(t.TempDir()), Depot(t.TempDir()), Depot(t.TempDir())}
		texts := map[digest.Digest]string{}
		commit := func(d Depot, entries ...Entry) {
			change, err := d.Begin(t.Context())
			must(t, err)
			for _, e := range entries {
				for _, b := range e.Blobs {
					must(t, change.Put(b.Digest, b.Size, strings.NewReader(texts[b.Digest])))
				}
			}
			must(t, errors.Join(change.Commit(entries...), change.Close()))
		}
		catalog := func(i int) Catalog {
			c, err := depots[i%3].Catalog()
			must(t, err)
			return c
		}
		for step := range 20 {
			i, e := random.IntN(3), Entry{Kind: Chart, Name: fmt.Sprint(random.IntN(3))}
			if text := fmt.Sprint(step); random.IntN(4) > 0 {
				texts[digest.FromString(text)], e.Blobs = text, []Blob{{digest.FromString(text), int64(len(text))}}
			}
			if commit(depots[i], e); random.IntN(2) == 0 {
				commit(depots[i], catalog(i).Lacks(catalog(i+1))...)
			}
		}
		for i := range 6 {
			commit(depots[i%3], catalog(i).Lacks(catalog(i+1))...)
		}
		blobs, _ := os.ReadDir(depots[0].blobs())
		if !reflect.DeepEqual(catalog(0), catalog(1)) || !reflect.DeepEqual(catalog(1), catalog(2)) || len(blobs) != len(catalog(0).Of(Chart)) {
			t.Fatalf("seed %d: %d blobs, and\n%v\n%v\n%v", seed, len(blobs), catalog(0), catalog(1), catalog(2))
		}
	}
}

func TestNewerCatalogIsRefused(t *testing.T) {
	d := Depot(t.TempDir())
	must(t, os.WriteFile(d.CatalogFile(), []byte(`{"version":2,"entries":{}}`), 0o600))
	if _, err := d.Begin(t.Context()); !errors.Is(err, errNewer) {
		t.Fatal(err)
	}
}

func TestTheSpareStandsInForAMissingCatalog(t *testing.T) {
	d, blob := Depot(t.TempDir()), digest.FromString("text")
	change, err := d.Begin(t.Context())
	must(t, err)
	must(t, change.Put(blob, 4, strings.NewReader("text")))
	must(t, errors.Join(change.Commit(Entry{Kind: Chart, Name: "a", Blobs: []Blob{{blob, 4}}}), change.Close(), os.Remove(d.CatalogFile())))
	change, err = d.Begin(t.Context())
	must(t, err)
	if must(t, errors.Join(change.Commit(), change.Close())); !d.Has(blob) {
		t.Error("the next change removed the blob")
	}
	must(t, os.Remove(d.CatalogFile()))
	for spare, want := range map[string]error{"damaged": nil, `{"version":2}`: errNewer} {
		must(t, os.WriteFile(d.spareFile(), []byte(spare), 0o600))
		if catalog, err := d.Catalog(); len(catalog) > 0 || !errors.Is(err, want) {
			t.Errorf("with the spare %q, got %v and %v", spare, catalog, err)
		}
	}
}
