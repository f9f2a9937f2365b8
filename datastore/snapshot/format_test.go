package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"skerry/datastore"
)

var testHeader = Header{Created: time.Unix(1_800_000_000, 0).UTC(), Node: "a", Skerry: "v1", Revision: 7, Settings: map[string]string{"b": "c"}}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomRecords(seed uint64, count, maxSize int) (records []datastore.Record) {
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range count {
		value := make([]byte, random.IntN(maxSize)>>random.IntN(8))
		for j := range value {
			value[j] = byte(random.IntN(256) >> (i % 8))
		}
		records = append(records, datastore.Record{Key: fmt.Sprintf("/%d/%c", i, random.IntN(256)), Value: value, Expires: random.IntN(2) == 0})
	}
	return records
}

func encode(t testing.TB, records []datastore.Record, compress bool) []byte {
	t.Helper()
	var file bytes.Buffer
	must(t, Write(&file, testHeader, func(yield func(datastore.Record) error) (err error) {
		for _, r := range records {
			err = errors.Join(err, yield(r))
		}
		return err
	}, compress))
	return file.Bytes()
}

func decode(file []byte) (header Header, records []datastore.Record, err error) {
	header, err = Read(bytes.NewReader(file), func(r datastore.Record) error {
		records = append(records, r)
		return nil
	})
	return header, records, err
}

func TestRoundTrip(t *testing.T) {
	for seed := range 60 {
		want := randomRecords(uint64(seed), seed, 40_000)
		header, got, err := decode(encode(t, want, seed%2 == 0))
		if err != nil || !reflect.DeepEqual(header, testHeader) || !reflect.DeepEqual(got, want) {
			t.Errorf("seed %d: %d records came back as %d, with %+v and %v", seed, len(want), len(got), header, err)
		}
	}
}

func TestAllDamageIsRefused(t *testing.T) {
	want := randomRecords(1, 4, 60)
	for _, compress := range []bool{false, true} {
		file := encode(t, want, compress)
		for size := range file {
			if _, _, err := decode(file[:size]); err == nil {
				t.Errorf("compressed %t: %d of %d bytes passed", compress, size, len(file))
			}
		}
		if _, _, err := decode(append(slices.Clone(file), 0)); err == nil {
			t.Errorf("compressed %t: one more byte passed", compress)
		}
		for bit := range 8 * len(file) {
			flipped := slices.Clone(file)
			flipped[bit/8] ^= 1 << (bit % 8)
			// A few bits of a zstd frame have no bearing on its content.
			header, got, err := decode(flipped)
			if harmless := compress && reflect.DeepEqual(header, testHeader) && reflect.DeepEqual(got, want); err == nil && !harmless {
				t.Errorf("compressed %t: a flip of bit %d passed", compress, bit)
			}
		}
	}
}

func TestOtherFilesAreExplained(t *testing.T) {
	for file, want := range map[string]string{
		"":                    "cut short",
		"SQLite format 3\x00": "not a Skerry snapshot",
		"PK\x03\x04":          "not a Skerry snapshot",
		magic + "0\n":         "not a Skerry snapshot",
		magic + "2\nanything": "version 2, which is newer",
		magic + "1\n\x02{}\xff\xff\xff\xff\xff\x7f": "more than 32 MiB",
	} {
		if _, _, err := decode([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
}

func TestAFailedWriteIsNoSnapshot(t *testing.T) {
	for _, records := range []datastore.Records{
		func(func(datastore.Record) error) error { return io.ErrClosedPipe },
		func(yield func(datastore.Record) error) error {
			return yield(datastore.Record{Key: "/a", Value: make([]byte, maxField+1)})
		},
	} {
		var file bytes.Buffer
		wrote := Write(&file, testHeader, records, true)
		if _, _, read := decode(file.Bytes()); wrote == nil || read == nil {
			t.Errorf("writing gave %v, and reading %v", wrote, read)
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	const count, limit = 128, 32 << 20
	file := encode(t, slices.Repeat([]datastore.Record{{Key: "/a", Value: make([]byte, 1<<20)}}, count), true)
	var stats runtime.MemStats
	read := 0
	_, err := Read(bytes.NewReader(file), func(datastore.Record) error {
		if read++; read == count {
			runtime.GC()
			runtime.ReadMemStats(&stats)
		}
		return nil
	})
	if err != nil || read != count || stats.HeapAlloc > limit {
		t.Errorf("%d records of 1 MiB took %d bytes: %v", read, stats.HeapAlloc, err)
	}

	// This frame asks for a window of 256 MiB.
	frame := binary.LittleEndian.AppendUint32([]byte(zstdMagic+"\x00\x90"), 1|1<<3)
	if _, _, err := decode(frame); !errors.Is(err, zstd.ErrWindowSizeExceeded) {
		t.Errorf("a huge window gave %v", err)
	}
}

func FuzzRead(f *testing.F) {
	for _, compress := range []bool{false, true} {
		f.Add(encode(f, randomRecords(2, 3, 40), compress))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		_, records, err := decode(file)
		if err != nil {
			return
		}
		if _, again, err := decode(encode(t, records, false)); err != nil || !reflect.DeepEqual(again, records) {
			t.Errorf("%+v came back as %+v: %v", records, again, err)
		}
	})
}
