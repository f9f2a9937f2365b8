package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/platforms"
	"github.com/klauspost/compress/gzip"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/health"
	"skerry/internal/log"
)

const fixArchive = "copy the file again, or make it anew with docker save or skopeo copy"

// importArchive imports, unpacks and pins the images in a file. A bad image
// does not keep the others out.
func (s *Store) importArchive(ctx context.Context, path, stamp string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	stream, err := decompress(file)
	if err != nil {
		return health.Problemf(fixArchive, "%w", err)
	}
	defer func() { _ = stream.Close() }()

	return s.withLease(ctx, func(ctx context.Context) error {
		store, base := s.opts.Client.ContentStore(), filepath.Base(path)
		index, err := ingest(ctx, store, stream)
		if err != nil {
			return err
		}
		found, problems := imagesIn(ctx, store, index, base)
		var ready []image
		var names []string
		for _, img := range found {
			if err := s.unpack(ctx, img); err != nil {
				problems = append(problems, health.Problemf(fixArchive, "unpacking %s: %w", img.name, err))
				continue
			}
			ready, names = append(ready, img), append(names, img.name.String())
		}
		if len(problems) > 0 {
			// With no stamp the next start reports the problem again, and what
			// the file held before stays pinned.
			for _, img := range ready {
				problems = append(problems, s.pin(ctx, fileHolder(base), img, claim{}))
			}
			return errors.Join(problems...)
		}
		if err := s.hold(ctx, fileHolder(base), stamp, ready); err != nil {
			return err
		}
		log.Infof("Imported %s from %s", strings.Join(names, ", "), base)
		return nil
	})
}

// ingest copies an archive's blobs to the store and returns its index.
func ingest(ctx context.Context, store content.Store, stream io.Reader) (ocispec.Descriptor, error) {
	index, err := archive.ImportIndex(ctx, freshWrites{store}, stream)
	if err == nil {
		// A compressor's checksum comes after the end of the tar. Padding after
		// a gzip stream is harmless.
		if _, err = io.Copy(io.Discard, stream); err == nil || errors.Is(err, gzip.ErrHeader) {
			return index, nil
		}
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return index, health.Problemf("let the copy finish, or copy the file again", "the archive is cut short")
	case err.Error() == "unrecognized image format":
		return index, health.Problemf("make it with docker save (not docker export) or skopeo copy",
			"the archive has neither manifest.json nor oci-layout at its top")
	}
	return index, health.Problemf(fixArchive, "reading the archive: %w", err)
}

// freshWrites never resumes a write. containerd names a write after the file in
// the tar, and would join the half of one archive's file to the rest of another's.
type freshWrites struct{ content.Store }

func (f freshWrites) Writer(ctx context.Context, opts ...content.WriterOpt) (content.Writer, error) {
	w, err := f.Store.Writer(ctx, opts...)
	if err != nil {
		return nil, err
	}
	status, err := w.Status()
	if err == nil && status.Offset > 0 {
		if err = errors.Join(w.Close(), f.Abort(ctx, status.Ref)); err == nil {
			return f.Store.Writer(ctx, opts...)
		}
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// unpack ties this platform's blobs to the image, for containerd's collector,
// and extracts its layers.
func (s *Store) unpack(ctx context.Context, img image) error {
	store, platform := s.opts.Client.ContentStore(), platforms.Default()
	children := ctrimages.LimitManifests(ctrimages.FilterPlatforms(ctrimages.ChildrenHandler(store), platform), platform, 1)
	if err := ctrimages.Walk(ctx, ctrimages.SetChildrenLabels(store, children), img.target); err != nil {
		return fmt.Errorf("linking blobs: %w", err)
	}
	record := ctrimages.Image{Name: img.name.String(), Target: img.target}
	return client.NewImage(s.opts.Client, record).Unpack(ctx, s.opts.Snapshotter, syncedUnpack())
}
