package bundle

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzFile(f *testing.F) {
	s := newSite(f)
	whole, file := must(os.ReadFile(s.write(s.draft(nil, "one")))), filepath.Join(f.TempDir(), "fuzzed")
	for at := 0; at < len(whole); at += 500 {
		f.Add(uint16(at), []byte("7"), uint16(0))
	}
	f.Fuzz(func(t *testing.T, at uint16, patch []byte, cut uint16) {
		data := bytes.Clone(whole)
		copy(data[int(at)%len(data):], patch)
		data = data[:len(data)-int(cut)%len(data)]
		check(os.WriteFile(file, data, 0o600))
		b, err := Open(file)
		if err != nil {
			return
		}
		defer b.Close()
		if _, err := b.Verify(t.Context(), s.Keys); err == nil && !bytes.Equal(data, whole) {
			t.Error("a changed file was accepted")
		}
	})
}

func TestAnIndexOfTooManyValuesIsNotDecoded(t *testing.T) {
	index, file := `{"version":1,"entries":[`+strings.Repeat("{},", maxIndexValues)+"{}]}", filepath.Join(t.TempDir(), "f")
	check(os.WriteFile(file, must(io.ReadAll(framed(indexName, int64(len(index)), strings.NewReader(index)))), 0o600))
	if _, err := Open(file); err == nil || !strings.Contains(err.Error(), "more than 250000 values") {
		t.Errorf("got %v", err)
	}
}
