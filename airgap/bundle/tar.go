package bundle

import (
	"archive/tar"
	"bytes"
	"io"
)

// The index fixes every byte of the tar. So a bundle has a known length, each
// member a known place, and nothing can hide between them.
const (
	block   = 512
	trailer = 2 * block
)

// header is the one block that comes before a member with a valid path.
func header(path string, size int64) []byte {
	var out bytes.Buffer
	// GNU's form holds any size in one block. Only a long path could fail.
	_ = tar.NewWriter(&out).WriteHeader(&tar.Header{Format: tar.FormatGNU, Typeflag: tar.TypeReg, Name: path, Size: size, Mode: 0o644})
	return out.Bytes()
}

func padding(size int64) int64 { return -size & (block - 1) }

// span is the room that a member takes.
func span(size int64) int64 { return block + size + padding(size) }

// framed yields a member as it is in the tar.
func framed(path string, size int64, content io.Reader) io.Reader {
	return io.MultiReader(bytes.NewReader(header(path, size)), content, bytes.NewReader(make([]byte, padding(size))))
}
