package images

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

// maxZstdWindow bounds the decoder's memory. It admits --ultra and --long=28.
const maxZstdWindow = 256 << 20

var errNotArchive = errors.New("not a tar archive, plain or compressed with gzip, zstd, bzip2, lz4 or xz")

// decompress returns the tar stream in r, telling the format by its content.
func decompress(r io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	head, err := in.Peek(512)
	if err != nil && err != io.EOF {
		return nil, err
	}
	at := func(offset int, magic string) bool {
		return len(head) >= offset && bytes.HasPrefix(head[offset:], []byte(magic))
	}
	switch {
	case at(257, "ustar\x0000"), at(257, "ustar  \x00"):
		return io.NopCloser(in), nil
	case at(0, "\x1f\x8b"):
		return gzip.NewReader(in)
	case at(0, "\x28\xb5\x2f\xfd"), at(0, "\x50\x2a\x4d\x18"): // pzstd begins with a skippable frame
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case at(0, "BZh"):
		return io.NopCloser(bzip2.NewReader(in)), nil
	case at(0, "\x04\x22\x4d\x18"), at(0, "\x02\x21\x4c\x18"):
		return io.NopCloser(struct{ io.Reader }{lz4.NewReader(in)}), nil // hides WriteTo, which fails after a Read
	case at(0, "\xfd7zXZ\x00"):
		decoder, err := xz.NewReader(in)
		return io.NopCloser(decoder), err
	}
	return nil, errNotArchive
}
