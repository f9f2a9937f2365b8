package depot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/opencontainers/go-digest"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/release"
)

// Kind is what an Entry is, and so what its name means.
type Kind string

// The kinds of Entry.
const (
	// Image is named in full, as docker.io/library/nginx:1 is. Its first blob is its index or manifest.
	Image Kind = "image"
	// Chart is named by its path under server/static.
	Chart Kind = "chart"
	// Manifest is named by its path under server/manifests.
	Manifest Kind = "manifest"
	// Binary is named VERSION/ARCH.
	Binary Kind = "binary"
)

// Entry is one thing in a depot.
type Entry struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// Blobs are all that it needs, its own first. An entry with none has been
	// removed, and stays so that other servers learn of that.
	Blobs []Blob `json:"blobs,omitempty"`
	// MediaType is that of an image's first blob.
	MediaType string `json:"mediaType,omitempty"`
	// Kubernetes is the version in a binary.
	Kubernetes string `json:"kubernetes,omitempty"`
	// Serial orders changes, whatever the clocks say.
	Serial uint64 `json:"serial,omitempty"`
}

// Blob is a piece of content.
type Blob struct {
	Digest digest.Digest `json:"digest"`
	Size   int64         `json:"size"`
}

// BinaryEntry is how a binary is listed.
func BinaryEntry(b release.Binary) Entry {
	return Entry{Kind: Binary, Name: b.Version + "/" + b.Arch, Kubernetes: b.Kubernetes, Blobs: []Blob{{b.Digest, b.Size}}}
}

// Catalog lists entries by kind and name.
type Catalog []Entry

// Of returns the entries of a kind that have not been removed.
func (c Catalog) Of(kind Kind) Catalog {
	return slices.DeleteFunc(slices.Clone(c), func(e Entry) bool { return e.Kind != kind || len(e.Blobs) == 0 })
}

// Find returns an entry, unless it is missing or removed.
func (c Catalog) Find(kind Kind, name string) (Entry, bool) {
	i := c.index(Entry{Kind: kind, Name: name})
	if i < 0 || len(c[i].Blobs) == 0 {
		return Entry{}, false
	}
	return c[i], true
}

// Needs reports whether an entry has the blob.
func (c Catalog) Needs(blob digest.Digest) bool {
	return slices.ContainsFunc(c, func(e Entry) bool {
		return slices.ContainsFunc(e.Blobs, func(b Blob) bool { return b.Digest == blob })
	})
}

// Binaries returns the binaries that are listed.
func (c Catalog) Binaries() (all []release.Binary) {
	for _, e := range c.Of(Binary) {
		all = append(all, release.Binary{
			Version: filepath.Dir(e.Name), Arch: filepath.Base(e.Name), Kubernetes: e.Kubernetes, Digest: e.Blobs[0].Digest, Size: e.Blobs[0].Size,
		})
	}
	return all
}

func (c Catalog) index(like Entry) int {
	return slices.IndexFunc(c, func(e Entry) bool { return e.Kind == like.Kind && e.Name == like.Name })
}

// Lacks returns the entries of another catalog that outrank this one's.
func (c Catalog) Lacks(other Catalog) Catalog {
	return slices.DeleteFunc(slices.Clone(other), func(e Entry) bool {
		i := c.index(e)
		// Two servers may give the same serial to different content.
		return i >= 0 && cmp.Or(cmp.Compare(c[i].Serial, e.Serial), cmp.Compare(fmt.Sprint(c[i].Blobs), fmt.Sprint(e.Blobs))) >= 0
	})
}

const catalogVersion = 1

type catalogFile struct {
	Version int     `json:"version"`
	Entries Catalog `json:"entries"`
}

var errNewer = errors.New("is of a newer format")

// ErrDamaged means that a catalog cannot be read, so that nobody knows what the depot has.
var ErrDamaged = errors.New("is damaged")

// CatalogFile changes whenever the catalog does.
func (d Depot) CatalogFile() string { return filepath.Join(string(d), "catalog.json") }

// spareFile is a copy of the catalog. With no uplink, what it lists may be hard to bring again.
func (d Depot) spareFile() string { return filepath.Join(string(d), "catalog.spare.json") }

// Catalog reads the catalog, or its spare if it is damaged or missing.
func (d Depot) Catalog() (Catalog, error) {
	catalog, err := readCatalog(d.CatalogFile())
	missing := errors.Is(err, fs.ErrNotExist)
	if !missing && !errors.Is(err, ErrDamaged) {
		return catalog, err
	}
	spare, failure := readCatalog(d.spareFile())
	switch {
	case !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, ErrDamaged):
		return spare, failure
	case missing:
		return nil, nil
	}
	return nil, err
}

func readCatalog(file string) (Catalog, error) {
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, syscall.EIO) {
		return nil, err
	}
	return ParseCatalog(file, text)
}

// ParseCatalog reads what Catalog.Marshal wrote.
func ParseCatalog(source string, text []byte) (Catalog, error) {
	var file catalogFile
	err := json.Unmarshal(text, &file)
	if file.Version > catalogVersion {
		return nil, health.Problemf("run the newer Skerry that wrote it", "%s %w, %d", source, errNewer, file.Version)
	}
	if err != nil || file.Version < 1 {
		return nil, health.Problemf("remove it, and apply the bundles again", "%s %w", source, ErrDamaged)
	}
	return file.Entries, nil
}

// Marshal returns the catalog as it is stored and served.
func (c Catalog) Marshal() []byte {
	text, _ := json.Marshal(catalogFile{catalogVersion, c}) // strings and numbers cannot fail
	return text
}

// Commit lists entries at one stroke, in place of any of the same kind and
// name. It gives a serial to those that have none, unless they are listed already.
func (c *Change) Commit(entries ...Entry) error {
	catalog, err := c.Catalog()
	if err != nil {
		return err
	}
	var last uint64
	for _, e := range catalog {
		last = max(last, e.Serial)
	}
	if last == 0 { // so that nodes do not take a depot that is made anew for one that lags
		last = uint64(max(time.Now().Unix(), 0))
	}
	for _, e := range entries {
		if i := slices.IndexFunc(e.Blobs, func(b Blob) bool { return !c.Has(b.Digest) }); i >= 0 {
			return fmt.Errorf("%s %s lacks its part %s", e.Kind, e.Name, e.Blobs[i].Digest)
		}
		i := catalog.index(e)
		if e.Serial == 0 && i >= 0 && slices.Equal(catalog[i].Blobs, e.Blobs) {
			continue
		}
		if e.Serial = cmp.Or(e.Serial, last+1); i >= 0 {
			catalog[i] = e
		} else {
			catalog = append(catalog, e)
		}
	}
	slices.SortFunc(catalog, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	text := catalog.Marshal()
	if err := atomicfile.Write(c.CatalogFile(), text, 0o600); err != nil {
		return err
	}
	if atomicfile.Write(c.spareFile(), text, 0o600) != nil {
		_ = os.Remove(c.spareFile()) // it is stale, and the change stands without it
	}
	return nil
}
