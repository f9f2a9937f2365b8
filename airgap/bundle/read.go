package bundle

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"

	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/progress"
	"skerry/internal/signing"
)

const fixCopy = "copy the file again"

// Bundle is an open file. Nothing in it is to be believed before Verify.
type Bundle struct {
	Index
	// ID tells bundles apart: it is the start of the index's digest.
	ID string `json:"id"`
	// Size is the length that the file should have.
	Size int64 `json:"size"`

	file            *os.File
	text, signature []byte
	// offsets has the place of each member's header.
	offsets []int64
}

// Is reports whether a file begins as a bundle does.
func Is(path string) bool {
	f, err := openRegular(path)
	if err != nil {
		return false
	}
	defer f.Close()
	first, err := tar.NewReader(f).Next()
	return err == nil && first.Name == indexName
}

func openRegular(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // or a FIFO would wait for a writer
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(health.Problemf("give the path of a file, not a folder or a pipe", "%s is not a regular file", path), f.Close())
	}
	return f, nil
}

// Open reads a bundle's index.
func Open(path string) (*Bundle, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	b := &Bundle{file: f}
	if err := b.readIndex(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return b, nil
}

// Close releases the file.
func (b *Bundle) Close() error { return b.file.Close() }

func (b *Bundle) readIndex() (err error) {
	name, archive := b.file.Name(), tar.NewReader(b.file)
	notBundle := health.Problemf("give a file from `skerry bundle create`, as it was made", "%s is not a bundle, or its start is damaged", name)
	next := func(want string, limit int64) ([]byte, error) {
		var content []byte
		h, err := archive.Next()
		if err == nil && h.Name == want && h.Size <= limit {
			if content, err = io.ReadAll(archive); err == nil {
				return content, nil
			}
		}
		if (h != nil || want != indexName) && (errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)) {
			return nil, health.Problemf(fixCopy, "%s is cut short", name)
		}
		return nil, notBundle
	}
	if b.text, err = next(indexName, maxIndex); err != nil {
		return err
	}
	if tooManyValues(b.text) {
		return health.Problemf("copy it again, or make several bundles", "%s is refused: its index has more than %d values", name, maxIndexValues)
	}
	err = json.Unmarshal(b.text, &b.Index)
	if b.Version > formatVersion {
		return health.Problemf("upgrade Skerry first, or make the bundle with this release", "%s is of a newer format, %d", name, b.Version)
	}
	if err != nil || b.Version < 1 {
		return notBundle
	}
	if b.signature, err = next(signatureName, maxSignature); err != nil {
		return err
	}
	if err := b.validate(); err != nil {
		return health.Problemf("copy it again, or make it anew with `skerry bundle create`", "%s is refused: %w", name, err)
	}
	b.ID, b.Size = digest.FromBytes(b.text).Encoded()[:16], span(int64(len(b.text)))+span(int64(len(b.signature)))
	for _, m := range b.Members {
		b.offsets, b.Size = append(b.offsets, b.Size), b.Size+span(m.Size)
	}
	b.Size += trailer
	return nil
}

// CheckLength is the part of Verify that takes no time and needs no key.
func (b *Bundle) CheckLength() error {
	info, err := b.file.Stat()
	switch {
	case err != nil:
		return err
	case info.Size() < b.Size:
		return health.Problemf(fixCopy+"; FAT32 holds at most 4 GiB in a file", "%s is cut short: it has %d of %d bytes", b.file.Name(), info.Size(), b.Size)
	case info.Size() > b.Size:
		return b.altered(fmt.Errorf("%d bytes follow its end", info.Size()-b.Size))
	}
	return nil
}

// Verify checks every byte, and returns the key that has signed them.
func (b *Bundle) Verify(ctx context.Context, keys signing.Keys) (signing.Key, error) {
	key, err := b.authenticate(keys)
	if err != nil {
		return key, err
	}
	if err := b.checkBytes(ctx); err != nil {
		return key, err
	}
	defer progress.Show("")
	for i, m := range b.Members {
		if m.content() != m.Blob {
			content, err := b.unpack(ctx, i)
			if err == nil {
				_, err = io.Copy(&progress.Meter{What: "Unpacking " + m.Path, Total: m.Unpacked.Size}, depot.Checked(content, m.Unpacked.Digest, m.Unpacked.Size))
			}
			if err != nil {
				return key, fmt.Errorf("unpacking %s: %w", m.Path, err)
			}
		}
	}
	return key, nil
}

// authenticate makes the index believable.
func (b *Bundle) authenticate(keys signing.Keys) (signing.Key, error) {
	key, err := keys.Verify(b.text, b.signature)
	if err == nil {
		return key, b.CheckLength()
	}
	for _, k := range keys {
		if k.ID() == b.Signer {
			return key, b.altered(fmt.Errorf("its index does not match its signature, so %w", err))
		}
	}
	return key, health.Problemf("if key "+b.Signer+" is yours, put its .pub file in /etc/skerry/trusted-keys.d", "%s is refused: %w", b.file.Name(), err)
}

// checkBytes compares the file with what its index says.
func (b *Bundle) checkBytes(ctx context.Context) error {
	defer progress.Show("")
	meter := &progress.Meter{What: "Verifying", Total: b.Size}
	in := bufio.NewReaderSize(io.TeeReader(interruptible{ctx, io.NewSectionReader(b.file, 0, b.Size)}, meter), 256<<10)
	expect := func(want []byte) error {
		_, err := io.Copy(io.Discard, depot.Checked(in, digest.FromBytes(want), int64(len(want))))
		return err
	}
	for _, m := range append([]Member{memberOf(indexName, b.text), memberOf(signatureName, b.signature)}, b.Members...) {
		err := expect(header(m.Path, m.Size))
		if err == nil {
			_, err = io.Copy(io.Discard, depot.Checked(in, m.Digest, m.Size))
		}
		if err == nil {
			err = expect(make([]byte, padding(m.Size)))
		}
		if errors.Is(err, depot.ErrMismatch) {
			return b.altered(fmt.Errorf("%s is not what was signed", m.Path))
		} else if err != nil {
			return err
		}
	}
	err := expect(make([]byte, trailer))
	if errors.Is(err, depot.ErrMismatch) {
		return b.altered(errors.New("its end is not empty"))
	}
	return err
}

func (b *Bundle) altered(how error) error {
	return health.Problemf(fixCopy, "%s is altered or damaged: %w", b.file.Name(), how)
}

func memberOf(path string, content []byte) Member {
	return Member{Path: path, Blob: depot.Blob{Digest: digest.FromBytes(content), Size: int64(len(content))}}
}

// unpack yields the content of member i, which the caller must check.
func (b *Bundle) unpack(ctx context.Context, i int) (io.Reader, error) {
	m := b.Members[i]
	in := bufio.NewReaderSize(interruptible{ctx, io.NewSectionReader(b.file, b.offsets[i]+block, m.Size)}, 256<<10)
	if m.content() == m.Blob {
		return in, nil
	}
	return gzip.NewReader(in)
}

// interruptible ends a long copy when its context ends.
type interruptible struct {
	ctx  context.Context
	from io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}
