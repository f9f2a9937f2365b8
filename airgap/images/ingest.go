package images

import (
	"context"
	"errors"
	"io"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/health"
)

// Ingest copies the archive in r to a store of the caller's, and returns its
// images of all platforms by name. It names them as an import of that file would.
func Ingest(ctx context.Context, store content.Store, r io.Reader, file string) (map[string][]ocispec.Descriptor, error) {
	stream, err := decompress(r)
	if err != nil {
		return nil, health.Problemf(fixArchive, "%w", err)
	}
	defer stream.Close()
	top, err := ingest(ctx, store, stream)
	if err != nil {
		return nil, err
	}
	_, entries, problems := namedEntries(ctx, store, top, file)
	return entries, errors.Join(problems...)
}
