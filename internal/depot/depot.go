// Package depot keeps what bundles and upgrades bring to a machine: images,
// charts and binaries, as blobs named by their digests, and a catalog of them.
// Servers copy each other's depots, and serve them to nodes.
package depot

import (
	"context"
	_ "crypto/sha256" // go-digest links no hash itself
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"skerry/internal/atomicfile"
	"skerry/internal/datadir"
)

// Depot is a folder. Reading needs no lock, and a folder that is missing is an empty depot.
type Depot string

// Path is where a blob is, if the depot has it. An invalid digest has a path that never exists.
func (d Depot) Path(blob digest.Digest) string {
	if blob.Validate() != nil {
		blob = "invalid:"
	}
	return filepath.Join(d.blobs(), blob.Algorithm().String()+"-"+blob.Encoded())
}

func (d Depot) blobs() string { return filepath.Join(string(d), "blobs") }

// Has reports whether the depot holds a blob, without reading it.
func (d Depot) Has(blob digest.Digest) bool {
	_, err := os.Stat(d.Path(blob))
	return err == nil
}

// Intact is Has for a blob that the disk may have damaged since.
func (d Depot) Intact(blob digest.Digest) bool { return FileIs(d.Path(blob), blob) }

// Reclaim removes the half-written blobs that a power cut left.
func (d Depot) Reclaim(ctx context.Context) error {
	files, _ := os.ReadDir(d.blobs()) // Begin reports a folder that cannot be used
	if !slices.ContainsFunc(files, isHalfWritten) {
		return nil
	}
	change, err := d.Begin(ctx)
	if err != nil {
		return err
	}
	return change.Unlock()
}

const scratchName = "scratch"

func isHalfWritten(file os.DirEntry) bool {
	return filepath.Ext(file.Name()) == ".new" || strings.HasPrefix(file.Name(), scratchName)
}

// Change is a depot that is locked for writing. Nothing that is put in it is
// listed before Commit.
type Change struct {
	Depot
	lock *os.File
}

// Begin waits for any other change to end.
func (d Depot) Begin(ctx context.Context) (*Change, error) {
	if err := atomicfile.MkdirAll(d.blobs(), 0o700); err != nil {
		return nil, err
	}
	lock, err := datadir.AwaitLock(ctx, string(d))
	if err != nil {
		return nil, err
	}
	if _, err := d.Catalog(); errors.Is(err, errNewer) {
		return nil, errors.Join(err, lock.Close())
	}
	files, err := os.ReadDir(d.blobs())
	for _, file := range files {
		if isHalfWritten(file) {
			err = errors.Join(err, os.Remove(filepath.Join(d.blobs(), file.Name())))
		}
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &Change{d, lock}, nil
}

// ErrMismatch means that content is not what its digest and size promised.
var ErrMismatch = errors.New("the content does not match its digest")

// Put stores the next size bytes of r, if they have that digest.
func (c *Change) Put(blob digest.Digest, size int64, r io.Reader) error {
	if err := blob.Validate(); err != nil {
		return err
	}
	return atomicfile.WriteFrom(c.Path(blob), Checked(r, blob, size), 0o600)
}

// Scratch is a path for a file whose digest is not known yet.
func (c *Change) Scratch() string { return filepath.Join(c.blobs(), scratchName) }

// Adopt makes a blob of the durable file at Scratch, whose digest the caller has taken.
func (c *Change) Adopt(blob digest.Digest) error { return atomicfile.Rename(c.Scratch(), c.Path(blob)) }

// Checked yields the next size bytes of r, and ends in an error unless they have the valid digest.
func Checked(r io.Reader, blob digest.Digest, size int64) io.Reader {
	return &checked{io.LimitedReader{R: r, N: size}, blob, blob.Verifier()}
}

type checked struct {
	from     io.LimitedReader
	blob     digest.Digest
	verifier digest.Verifier
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	_, _ = c.verifier.Write(p[:n]) // a hash cannot fail
	switch {
	case err != io.EOF:
	case c.from.N > 0:
		err = io.ErrUnexpectedEOF
	case !c.verifier.Verified():
		err = fmt.Errorf("%w %s", ErrMismatch, c.blob)
	}
	return n, err
}

// Close removes the blobs that the catalog does not need, and unlocks the depot.
func (c *Change) Close() error {
	defer c.lock.Close()
	catalog, err := c.Catalog()
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, entry := range catalog {
		for _, blob := range entry.Blobs {
			needed[c.Path(blob.Digest)] = true
		}
	}
	files, err := os.ReadDir(c.blobs())
	for _, file := range files {
		if path := filepath.Join(c.blobs(), file.Name()); !needed[path] {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// Unlock is Close for a change that will be taken up again: its blobs stay.
func (c *Change) Unlock() error { return c.lock.Close() }
