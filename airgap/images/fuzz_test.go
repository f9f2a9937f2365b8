package images

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
)

func FuzzArchiveIndex(f *testing.F) {
	l := layout{&testing.T{}, map[string][]byte{}}
	l.archive(named("a.test/app:1", l.index(l.native(), l.foreign())), named("2", l.native()))
	f.Add(l.files["index.json"])
	f.Fuzz(func(t *testing.T, index []byte) {
		l.files["index.json"] = index
		if describe(t, newMemoryStore(), tarOf(t, l.files)) == "ok" {
			t.Error("there is neither an image nor a problem")
		}
	})
}

func TestLimitsOfListsAndIndexes(t *testing.T) {
	if l, err := parseList("l.txt", strings.Repeat("a\n", maxListNames+1)); l.whole || l.names != nil || err == nil || !strings.HasPrefix(err.Error(), "l.txt:5001: ") {
		t.Errorf("got %d names and %v", len(l.names), err)
	}
	archive := tarOf(t, map[string][]byte{
		"oci-layout": []byte(`{"imageLayoutVersion":"1.0.0"}`),
		"index.json": []byte(`{"manifests":[` + strings.Repeat("{},", maxIndexValues) + "{}]}"),
	})
	if got := describe(t, newMemoryStore(), archive); !strings.Contains(got, "more than 100000 values") {
		t.Errorf("got %s", got)
	}
}

func TestALargeXZDictionaryIsRefused(t *testing.T) {
	for _, threads := range []string{"-T1", "-T2"} { // the second puts sizes in the header
		packed, err := exec.Command("sh", "-c", "echo a | xz -0 "+threads).Output()
		if err != nil {
			t.Skipf("this test needs xz: %v", err)
		}
		if got := xzWindow(packed); got != 256<<10 {
			t.Errorf("%s: a dictionary of %d bytes", threads, got)
		}
		packed[bytes.Index(packed[12:], []byte("\x21\x01"))+14] = 40
		if _, err := decompressAll(packed); err == nil || !strings.Contains(err.Error(), "larger than 256 MiB") {
			t.Errorf("%s: got %v", threads, err)
		}
	}
}
