// Package snapshot saves a datastore's records to files and buckets, in one
// format whatever the store.
package snapshot

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"skerry/datastore"
	"skerry/internal/health"
)

// A snapshot is a line with the magic word and the format's version, then the
// header, the records, an empty key, and the SHA-256 of all that. The header,
// keys and values are each a length (uvarint) and bytes; between a key and its
// value is one byte, 1 if the record expires. The whole may be in a zstd frame.
const (
	magic     = "skerry-snapshot "
	version   = 1
	zstdMagic = "\x28\xb5\x2f\xfd"

	maxField  = 32 << 20 // etcd allows 1.5 MiB unless told otherwise
	maxHeader = 1 << 20
	maxWindow = 8 << 20
)

// Header says where a snapshot is from.
type Header struct {
	Created  time.Time `json:"created"`
	Node     string    `json:"node"`
	Skerry   string    `json:"skerry"`
	Revision int64     `json:"revision"`
	// Settings are those that all of the cluster's servers share, by name.
	Settings map[string]string `json:"settings"`
}

// Write stores a snapshot in w.
func Write(w io.Writer, header Header, records datastore.Records, compress bool) (err error) {
	if compress {
		packer, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20)) // the options are valid
		defer func() { err = errors.Join(err, packer.Close()) }()
		w = packer
	}
	sum := sha256.New()
	out := bufio.NewWriter(io.MultiWriter(w, sum)) // which keeps its first error for Flush
	field := func(data []byte) {
		_, _ = out.Write(binary.AppendUvarint(nil, uint64(len(data))))
		_, _ = out.Write(data)
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s%d\n", magic, version)
	field(text)
	if err := records(func(r datastore.Record) error {
		if len(r.Value) > maxField {
			return fmt.Errorf("%s is larger than %d MiB", r.Key, maxField>>20)
		}
		var expires byte
		if r.Expires {
			expires = 1
		}
		field([]byte(r.Key))
		err := out.WriteByte(expires)
		field(r.Value)
		return err
	}); err != nil {
		return err
	}
	field(nil)
	if err := out.Flush(); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}

// Read hands each record to yield. Only a nil error says that they were right.
func Read(r io.Reader, yield func(datastore.Record) error) (header Header, err error) {
	in := bufio.NewReader(r)
	if start, _ := in.Peek(len(zstdMagic)); string(start) == zstdMagic {
		unpacker, _ := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow)) // the options are valid
		defer unpacker.Close()
		in = bufio.NewReader(unpacker)
	}
	sum := sha256.New()
	d := decoder{Reader: io.TeeReader(in, sum)}
	if err := d.checkVersion(); err != nil {
		return header, err
	}
	if text := d.field(maxHeader); d.err == nil {
		d.err = json.Unmarshal(text, &header)
	}
	for key := d.field(maxField); len(key) > 0; key = d.field(maxField) {
		expires, _ := d.ReadByte()
		if value := d.field(maxField); d.err == nil {
			if err := yield(datastore.Record{Key: string(key), Value: value, Expires: expires == 1}); err != nil {
				return header, err
			}
		}
	}
	if d.err == nil {
		var stored []byte
		if stored, d.err = io.ReadAll(io.LimitReader(in, sha256.Size+1)); d.err == nil && !bytes.Equal(stored, sum.Sum(nil)) {
			d.err = errors.New("its checksum is wrong")
		}
	}
	return header, damaged(d.err)
}

func damaged(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it is cut short")
	}
	if err != nil {
		return health.Problemf("copy it again, or use another", "the snapshot is damaged: %w", err)
	}
	return nil
}

// decoder stops reading at its first error.
type decoder struct {
	io.Reader
	err error
}

func (d *decoder) ReadByte() (byte, error) {
	var b [1]byte
	if d.err == nil {
		_, d.err = io.ReadFull(d.Reader, b[:])
	}
	return b[0], d.err
}

func (d *decoder) field(limit uint64) []byte {
	size, err := binary.ReadUvarint(d)
	if err == nil && size > limit {
		err = fmt.Errorf("it has a record of more than %d MiB", limit>>20)
	}
	if d.err = err; err != nil {
		return nil
	}
	data := make([]byte, size)
	if _, d.err = io.ReadFull(d.Reader, data); d.err != nil {
		return nil
	}
	return data
}

func (d *decoder) checkVersion() error {
	var line []byte
	for b, err := d.ReadByte(); err == nil && b != '\n' && len(line) < 2*len(magic); b, err = d.ReadByte() {
		line = append(line, b)
	}
	digits, ours := strings.CutPrefix(string(line), magic)
	switch found, err := strconv.Atoi(digits); {
	case d.err != nil && (len(line) == 0 || ours):
		return damaged(d.err)
	case !ours || err != nil || found < 1:
		return health.Problemf("name a file that `skerry snapshot save` wrote; those of k3s and etcdctl do not work", "it is not a Skerry snapshot")
	case found > version:
		return health.Problemf("use the newer Skerry that wrote it", "the snapshot has format version %d, which is newer than this release's %d", found, version)
	}
	return nil
}
