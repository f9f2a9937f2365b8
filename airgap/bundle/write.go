package bundle

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"

	"skerry/internal/atomicfile"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/progress"
	"skerry/internal/signing"
)

// Draft is a bundle that is being put together from files.
type Draft struct {
	Architectures []string
	Entries       depot.Catalog

	scratch, base string
	members       []Member
	// files has the content of each member, by its path in the tar.
	files map[string]string
	// settled are the blobs that the base has, or a member brings.
	settled map[digest.Digest]bool
}

// NewDraft begins a bundle, which is a delta if base is not nil. It keeps files in scratch.
func NewDraft(scratch string, base *Bundle) *Draft {
	d := &Draft{scratch: scratch, files: map[string]string{}, settled: map[digest.Digest]bool{}}
	if base != nil {
		d.base = base.ID
		for _, e := range base.Entries {
			for _, blob := range e.Blobs {
				d.settled[blob.Digest] = true
			}
		}
	}
	return d
}

// Lacks reports whether a blob has yet to be added.
func (d *Draft) Lacks(blob digest.Digest) bool { return !d.settled[blob] }

// Add makes a file a member. It is read when the bundle is written.
func (d *Draft) Add(m Member, file string) {
	d.members, d.files[m.Path], d.settled[m.content().Digest] = append(d.members, m), file, true
}

// BlobPath is the usual place of a blob in the tar.
func BlobPath(blob digest.Digest) string {
	return path.Join("blobs", blob.Algorithm().String(), blob.Encoded())
}

// AddBytes makes content a member at the given path.
func (d *Draft) AddBytes(name string, content []byte) error {
	m := memberOf(name, content)
	file := path.Join(d.scratch, m.Digest.Encoded())
	d.Add(m, file)
	return os.WriteFile(file, content, 0o600)
}

// AddFile lists a chart or manifest.
func (d *Draft) AddFile(kind depot.Kind, name string, content []byte) (err error) {
	blob := memberOf(name, content).Blob
	if old, has := d.Entries.Find(kind, name); has && old.Blobs[0] != blob {
		return health.Problemf("rename one of them", "two different files are both the %s %s", kind, name)
	} else if !has {
		d.Entries = append(d.Entries, depot.Entry{Kind: kind, Name: name, Blobs: []depot.Blob{blob}})
	}
	if d.Lacks(blob.Digest) {
		err = d.AddBytes(BlobPath(blob.Digest), content)
	}
	return err
}

// AddCompressed makes the blob in a file a member at the given path, plus ".gz".
func (d *Draft) AddCompressed(ctx context.Context, name string, blob depot.Blob, file string) error {
	defer progress.Show("")
	m := Member{Path: name + ".gz", Unpacked: blob}
	content := &lazyFile{path: file, blob: blob}
	defer content.close()
	f, err := os.CreateTemp(d.scratch, "packed")
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(f, 256<<10)
	packer := gzip.NewWriter(buffer)
	meter := &progress.Meter{What: "Compressing " + path.Base(name), Total: blob.Size}
	_, err = io.Copy(io.MultiWriter(packer, meter), interruptible{ctx, content})
	if err = errors.Join(err, packer.Close(), buffer.Flush(), f.Close()); err != nil {
		return err
	}
	m.Blob, err = BlobOf(f.Name())
	d.Add(m, f.Name())
	return err
}

// BlobOf reads a file through.
func BlobOf(file string) (depot.Blob, error) {
	f, err := openRegular(file)
	if err != nil {
		return depot.Blob{}, err
	}
	defer f.Close()
	digester := digest.SHA256.Digester()
	size, err := io.Copy(digester.Hash(), f)
	return depot.Blob{Digest: digester.Digest(), Size: size}, err
}

// Write signs the bundle, and puts it in place once it is whole and on the disk.
func (d *Draft) Write(ctx context.Context, file string, signer *signing.Signer) error {
	index := Index{Version: formatVersion, Signer: signer.Public().ID(), Architectures: d.Architectures, Base: d.base, Entries: d.Entries, Members: d.members}
	slices.SortFunc(index.Entries, func(a, b depot.Entry) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	if err := index.validate(); err != nil {
		return err
	}
	return d.write(ctx, file, index, signer)
}

func (d *Draft) write(ctx context.Context, file string, index Index, signer *signing.Signer) error {
	text, _ := json.MarshalIndent(index, "", " ") // strings and numbers cannot fail
	if len(text) > maxIndex || tooManyValues(text) {
		return health.Problemf("make several bundles", "the index has more than %d MiB or %d values", maxIndex>>20, maxIndexValues)
	}
	signature, err := signer.Sign(text)
	if err != nil {
		return err
	}
	meter := &progress.Meter{What: "Writing " + file, Total: span(int64(len(text))) + span(int64(len(signature))) + trailer}
	parts := []io.Reader{framed(indexName, int64(len(text)), bytes.NewReader(text)), framed(signatureName, int64(len(signature)), bytes.NewReader(signature))}
	for _, m := range index.Members {
		content := &lazyFile{path: d.files[m.Path], blob: m.Blob}
		defer content.close()
		parts, meter.Total = append(parts, framed(m.Path, m.Size, content)), meter.Total+span(m.Size)
	}
	defer progress.Show("")
	all := io.MultiReader(append(parts, bytes.NewReader(make([]byte, trailer)))...)
	// Manifests may hold Secrets.
	if err := atomicfile.WriteFrom(file, io.TeeReader(interruptible{ctx, all}, meter), 0o600); err != nil {
		return fmt.Errorf("writing %s: %w", file, err)
	}
	return nil
}

// lazyFile is open only while it is read, since a bundle may have thousands.
type lazyFile struct {
	path string
	blob depot.Blob

	file    *os.File
	checked io.Reader
}

func (l *lazyFile) Read(p []byte) (n int, err error) {
	if l.checked == nil {
		if l.file, err = os.Open(l.path); err != nil {
			return 0, err
		}
		l.checked = depot.Checked(l.file, l.blob.Digest, l.blob.Size)
	}
	if n, err = l.checked.Read(p); err == io.EOF {
		l.close()
	} else if err != nil {
		err = fmt.Errorf("%s: %w", l.path, err)
	}
	return n, err
}

func (l *lazyFile) close() { _ = l.file.Close() } // which forgives nil, and a second call
