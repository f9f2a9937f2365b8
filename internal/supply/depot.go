package supply

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/depot"
)

// Depot supplies the images that bundles have brought to this machine.
type Depot depot.Depot

func (d Depot) entry(name reference.Named) (depot.Entry, error) {
	catalog, err := depot.Depot(d).Catalog()
	if err != nil {
		return depot.Entry{}, err
	}
	pinned, byDigest := name.(reference.Digested)
	for _, entry := range catalog.Of(depot.Image) {
		listed, err := reference.ParseDockerRef(entry.Name)
		if err == nil && (listed.String() == name.String() || byDigest && entry.Blobs[0].Digest == pinned.Digest()) {
			return entry, nil
		}
	}
	return depot.Entry{}, ErrNotFound
}

// Offer implements Supplier.
func (d Depot) Offer(_ context.Context, name reference.Named) (Offer, error) {
	entry, err := d.entry(name)
	if err != nil {
		return Offer{}, err
	}
	return Offer{ocispec.Descriptor{MediaType: entry.MediaType, Digest: entry.Blobs[0].Digest, Size: entry.Blobs[0].Size}, Imported, entry.Serial}, nil
}

// Open implements Supplier.
func (d Depot) Open(_ context.Context, name reference.Named, blob digest.Digest, offset int64) (io.ReadCloser, error) {
	entry, err := d.entry(name)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(entry.Blobs, func(b depot.Blob) bool { return b.Digest == blob }) {
		return nil, ErrNotFound
	}
	file, err := os.Open(depot.Depot(d).Path(blob))
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
