package images

import (
	"bytes"
	"context"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// memoryStore is the part of a content store that reading an archive uses.
// Like containerd's, it resumes an unfinished write of the same name.
type memoryStore struct {
	content.Store
	blobs  map[digest.Digest][]byte
	writes map[string]*memoryWriter
}

func newMemoryStore() memoryStore {
	return memoryStore{blobs: map[digest.Digest][]byte{}, writes: map[string]*memoryWriter{}}
}

func (s memoryStore) ReaderAt(_ context.Context, desc ocispec.Descriptor) (content.ReaderAt, error) {
	data, ok := s.blobs[desc.Digest]
	if !ok {
		return nil, errdefs.ErrNotFound
	}
	return memoryReader{bytes.NewReader(data)}, nil
}

func (s memoryStore) Writer(_ context.Context, opts ...content.WriterOpt) (content.Writer, error) {
	var settings content.WriterOpts
	for _, opt := range opts {
		if err := opt(&settings); err != nil {
			return nil, err
		}
	}
	if s.writes[settings.Ref] == nil {
		s.writes[settings.Ref] = &memoryWriter{store: s, ref: settings.Ref}
	}
	return s.writes[settings.Ref], nil
}

func (s memoryStore) Abort(_ context.Context, ref string) error {
	delete(s.writes, ref)
	return nil
}

type memoryReader struct{ *bytes.Reader }

func (memoryReader) Close() error { return nil }

type memoryWriter struct {
	content.Writer
	store memoryStore
	ref   string
	data  bytes.Buffer
}

func (w *memoryWriter) Write(p []byte) (int, error) { return w.data.Write(p) }
func (w *memoryWriter) Close() error                { return nil }

func (w *memoryWriter) Status() (content.Status, error) {
	return content.Status{Ref: w.ref, Offset: int64(w.data.Len())}, nil
}

func (w *memoryWriter) Commit(ctx context.Context, _ int64, _ digest.Digest, _ ...content.Opt) error {
	w.store.blobs[digest.FromBytes(w.data.Bytes())] = w.data.Bytes()
	return w.store.Abort(ctx, w.ref)
}
