// Package sealed keeps one blob on disk: compressed, encrypted, and replaced
// whole, so that after a power cut it is one that was really written.
package sealed

import (
	"bytes"
	"compress/flate"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"skerry/internal/atomicfile"
)

// Version is that of the file and of what callers put in it.
const Version = 1

const (
	header  = "skerry-cache %d\n"
	keySize = 32
)

// ErrNewer means that a later release wrote the file, which must stay as it is.
var ErrNewer = errors.New("a newer Skerry wrote it")

// Dir is the folder of a blob and its key.
type Dir string

// File is the blob's path.
func (d Dir) File() string { return filepath.Join(string(d), "state") }

func (d Dir) keyFile() string { return filepath.Join(string(d), "key") }

// Read returns the blob, or nil if there is none.
func (d Dir) Read() ([]byte, error) {
	data, err := os.ReadFile(d.File())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	key, _ := os.ReadFile(d.keyFile()) // with no key, the blob does not open
	return open(data, key)
}

func open(data, key []byte) ([]byte, error) {
	var version int
	if _, err := fmt.Fscanf(bytes.NewReader(data), header, &version); err == nil && version > Version {
		return nil, ErrNewer
	}
	aead, err := newAEAD(key)
	if err != nil {
		return nil, errors.New("its key is lost")
	}
	head := fmt.Appendf(nil, header, Version)
	sealed, ok := bytes.CutPrefix(data, head)
	packed, err := aead.Open(nil, nil, sealed, head)
	if !ok || err != nil {
		return nil, errors.New("its content is not what was written")
	}
	return io.ReadAll(flate.NewReader(bytes.NewReader(packed)))
}

// Write replaces the blob, and returns its size on disk.
func (d Dir) Write(blob []byte) (int, error) {
	key, _ := os.ReadFile(d.keyFile())
	if len(key) != keySize {
		key = make([]byte, keySize)
		_, _ = rand.Read(key) // it never fails
		if err := atomicfile.Write(d.keyFile(), key, 0o600); err != nil {
			return 0, err
		}
	}
	aead, err := newAEAD(key)
	if err != nil {
		return 0, err
	}
	var packed bytes.Buffer
	packer, _ := flate.NewWriter(&packed, flate.BestSpeed) // the level is valid
	_, err = packer.Write(blob)
	if err := errors.Join(err, packer.Close()); err != nil {
		return 0, err
	}
	head := fmt.Appendf(nil, header, Version)
	data := aead.Seal(bytes.Clone(head), nil, packed.Bytes(), head)
	return len(data), atomicfile.WriteFrom(d.File(), bytes.NewReader(data), 0o600)
}

// SetAside keeps a damaged blob for whoever wants to look, in place of the last.
func (d Dir) SetAside() error { return os.Rename(d.File(), d.File()+".damaged") }

// DropDamaged removes what SetAside kept, since it may hold Secrets.
func (d Dir) DropDamaged() { _ = os.Remove(d.File() + ".damaged") }

func newAEAD(key []byte) (cipher.AEAD, error) {
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
