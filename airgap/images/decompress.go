package images

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"

	"skerry/internal/memory"
)

// maxWindow bounds a decoder's memory. It admits xz -9 on the smallest machine,
// and zstd's --ultra and --long=28 on one of 1 GB.
func maxWindow() int64 { return min(max(memory.Total()/3, 64<<20), 256<<20) }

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
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(uint64(maxWindow())))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case at(0, "BZh"):
		return io.NopCloser(bzip2.NewReader(in)), nil
	case at(0, "\x04\x22\x4d\x18"), at(0, "\x02\x21\x4c\x18"):
		return io.NopCloser(struct{ io.Reader }{lz4.NewReader(in)}), nil // hides WriteTo, which fails after a Read
	case at(0, "\xfd7zXZ\x00"):
		if xzWindow(head) > maxWindow() {
			return nil, fmt.Errorf("its xz dictionary is larger than %d MiB", maxWindow()>>20)
		}
		decoder, err := xz.NewReader(in)
		return io.NopCloser(decoder), err
	}
	return nil, errNotArchive
}

// xzWindow reads the dictionary's size from the first block's header, or gives 0.
// The decoder allocates whatever that says, and has no limit of its own.
func xzWindow(head []byte) int64 {
	const flagsAt, hasPackedSize, hasPlainSize, lzma2 = 13, 0x40, 0x80, "\x21\x01"
	if len(head) <= flagsAt {
		return 0
	}
	rest := head[flagsAt+1:]
	for _, field := range []byte{hasPackedSize, hasPlainSize} {
		if _, n := binary.Uvarint(rest); head[flagsAt]&field != 0 && n > 0 {
			rest = rest[n:]
		}
	}
	rest, found := bytes.CutPrefix(rest, []byte(lzma2))
	if !found || len(rest) == 0 {
		return 0
	}
	size, _ := lzma.DecodeDictCap(rest[0]) // the decoder reports it
	return size
}
