package snapshot

import (
	"encoding/binary"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzName(f *testing.F) {
	f.Add("on-demand-edge-1700000000.zst")
	f.Fuzz(func(t *testing.T, name string) {
		if series, _, ours := parseName(name); ours && (series == "" || !strings.HasPrefix(name, series+"-") || filepath.Base(name) != name) {
			t.Errorf("it is taken for one of %q", series)
		}
	})
}

func TestALargeHeaderIsNotRead(t *testing.T) {
	if _, _, err := decode(binary.AppendUvarint([]byte(magic+"1\n"), maxHeader+1)); err == nil || !strings.Contains(err.Error(), "more than 1 MiB") {
		t.Errorf("got %v", err)
	}
}
