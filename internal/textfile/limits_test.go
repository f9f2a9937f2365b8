package textfile

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestWhatIsPastALimitIsRefusedInLittleMemory(t *testing.T) {
	const size = 4 << 20
	fill := func(unit string) string { return strings.Repeat(unit, size/len(unit)) }
	path := filepath.Join(t.TempDir(), "f")
	for name, c := range map[string]struct{ text, want string }{
		"a long file":     {fill("a") + fill("a"), "larger than"},
		"inline items":    {"[" + fill("a,") + "]", "f:1: the file has more than 100000 entries"},
		"items":           {fill("- a\n"), "f:100001: the file has more"},
		"documents":       {fill("---\n"), "entries"},
		"comments":        {fill("#\n"), "entries"},
		"brackets":        {fill("["), "entries"},
		"dashes":          {fill("- "), "entries"},
		"after a block":   {"- a: |\n    text\n  b: [" + fill("a,") + "]", "f:3: the file has more"},
		"after a comment": {"a: # |\n" + fill("  - a\n"), "entries"},
		"a late comment":  {"'a': # |\n" + fill("  - a\n"), "entries"},
		"a quoted quote":  {`['"',',"',` + fill("a,") + "]", "entries"},
		"a plain quote":   {`[a "b,` + fill("a,") + "]", "entries"},
		"after an inch":   {`5": [` + fill("a,") + "]", "entries"},
		"aliases of text": {"a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "f:2: with its aliases"},
	} {
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		text, err := Read(path, size+100)
		if err == nil {
			_, err = YAML(path, text)
		}
		runtime.ReadMemStats(&after)
		wantProblem(t, err, c.want)
		if used := after.TotalAlloc - before.TotalAlloc; used > 6*size {
			t.Errorf("%s: took %d MiB", name, used>>20)
		}
	}
}

func TestTextIsNotCountedAsEntries(t *testing.T) {
	numbers := strings.Repeat("1,", maxDocumentEntries+1)
	for _, text := range []string{"a: |-\n  x\n\n  " + numbers, "- a: >\n    " + numbers, `{"a": "\"` + numbers + `"}`} {
		if _, err := YAML("f", []byte(text)); err != nil {
			t.Errorf("%.20q: %v", text, err)
		}
	}
}

func TestAMistakeInALongFileHasALine(t *testing.T) {
	for _, mistake := range []string{"- a: b: c", "- *c", "- \x1b"} {
		_, err := YAML("f", []byte(strings.Repeat("- "+strings.Repeat("a", 100)+"\n", 5000)+mistake+"\n- z\n"))
		wantProblem(t, err, "f:5001: invalid YAML")
	}
}

func TestJSONEscapes(t *testing.T) {
	roots, err := YAML("f", []byte(`["a\/b \ud83d\ude00 \u00e9 \\/ \\ud83d"]`))
	if want := `a/b 😀 é \/ \ud83d`; err != nil || roots[0].Content[0].Value != want {
		t.Errorf("got %v, %v; want %s", roots, err, want)
	}
}

func TestEachDocumentHasItsOwnLimits(t *testing.T) {
	full := "---\n" + strings.Repeat("- a\n", maxDocumentEntries-1)
	for text, want := range map[string]string{
		full + full + "- a\n":                              "f:200001: the document has more than 100000 entries",
		strings.Repeat(full, 5) + "---":                    "f:500001: the file has more than 500000 entries",
		"a\n---\n" + strings.Repeat("a", maxDocumentBytes): "f:2: the document is larger than 8 MiB",
	} {
		for _, err := range Documents("f", []byte(text)) {
			wantProblem(t, err, want)
		}
	}
}
