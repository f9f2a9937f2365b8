package images

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func tarOf(t testing.TB, files map[string][]byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		headerErr := w.WriteHeader(&tar.Header{Name: name, Size: int64(len(files[name]))})
		if _, err := w.Write(files[name]); err != nil || headerErr != nil {
			t.Fatal(headerErr, err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func decompressAll(data []byte) ([]byte, error) {
	stream, err := decompress(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	out, err := io.ReadAll(io.LimitReader(stream, 8<<20))
	return out, errors.Join(err, stream.Close())
}

func TestDecompressReadsWhatToolsWrite(t *testing.T) {
	for _, command := range []string{"cat", "gzip", "zstd", "zstd --long", "pzstd", "bzip2", "lz4", "lz4 -BD -B4", "lz4 -l", "xz", "xz -T2"} {
		t.Run(command, func(t *testing.T) {
			args := strings.Fields(command)
			if _, err := exec.LookPath(args[0]); err != nil {
				t.Skipf("%s is not installed", args[0])
			}
			random := rand.New(rand.NewPCG(3, 4))
			for range 4 {
				body := make([]byte, random.IntN(200_000))
				for i := range body {
					body[i] = byte(random.IntN(7))
				}
				// A tar that begins like bzip2 is still a tar.
				plain := tarOf(t, map[string][]byte{"BZh9": body})
				tool := exec.Command(args[0], args[1:]...)
				tool.Stdin = bytes.NewReader(plain)
				packed, err := tool.Output()
				if err != nil {
					t.Fatal(err)
				}
				if got, err := decompressAll(packed); err != nil || !bytes.Equal(got, plain) {
					t.Fatalf("got %d bytes of %d: %v", len(got), len(plain), err)
				}
				if got, _ := decompressAll(packed[:random.IntN(len(packed))]); !bytes.HasPrefix(plain, got) {
					t.Fatal("a cut file gave bytes that were never in it")
				}
			}
		})
	}
}

func FuzzDecompress(f *testing.F) {
	f.Add(tarOf(f, map[string][]byte{"a": nil}))
	for _, magic := range []string{"", "\x1f\x8b\x08", "\x28\xb5\x2f\xfd", "BZh9", "\x04\x22\x4d\x18"} {
		f.Add([]byte(magic))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if out, err := decompressAll(data); errors.Is(err, errNotArchive) && len(out) > 0 {
			t.Fatal("output from a file that is no archive")
		}
	})
}
