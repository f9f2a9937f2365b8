package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"skerry/internal/health"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestCleanUndoesHowAFileWasSaved(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	lines := []string{"a: b", "  - é😀", "", "# note", "c: \"x\u00a0y\"", "\td"}
	for range 500 {
		want := "first: 1\n"
		for range random.IntN(6) {
			want += lines[random.IntN(len(lines))] + "\n"
		}
		saved := strings.ReplaceAll(want, "\n", []string{"\n", "\r\n", "\r", "\r\r\n"}[random.IntN(4)])
		saved = []string{"", "\ufeff"}[random.IntN(2)] + saved + []string{"", ctrlZ}[random.IntN(2)]
		saved = []string{saved, inUTF16(saved, binary.LittleEndian), inUTF16(saved, binary.BigEndian)}[random.IntN(3)]
		if got, err := Clean([]byte(saved)); err != nil || string(got) != want {
			t.Fatalf("Clean(%q) = %q, %v; want %q", saved, got, err, want)
		}
	}
}

func TestCleanRepairsOnlyOutsideValues(t *testing.T) {
	for saved, want := range map[string]string{
		"\u00a0\u00a0-\u00a0a:\u00a0b\u00a0c\u00a0": "  - a: b\u00a0c ",
		"a: 1\n\ufeffb: 2\u200b":                    "a: 1\nb: 2",
		"- \"a:\u00a0b\"":                           "- \"a:\u00a0b\"",
		"a: b # caf\xe9":                            "a: b # caf\ufffd",
	} {
		if got, err := Clean([]byte(saved)); err != nil || string(got) != want {
			t.Errorf("Clean(%q) = %q, %v; want %q", saved, got, err, want)
		}
	}
}

func TestRead(t *testing.T) {
	t.Chdir(t.TempDir())
	err := errors.Join(
		os.WriteFile("full", []byte("123456\r\n"), 0o600),
		os.WriteFile("big", []byte("123456789"), 0o600),
		os.WriteFile("latin", []byte("a\nb: \xe9"), 0o600),
		os.WriteFile("zeroed", make([]byte, 8), 0o600),
		os.Mkdir("folder", 0o700),
		syscall.Mkfifo("fifo", 0o600),
	)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := Read("full", 8); err != nil || string(got) != "123456\n" {
		t.Errorf("at the limit: %q, %v", got, err)
	}
	if _, err := Read(filepath.Join("folder", "gone"), 8); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing file: %v", err)
	}
	for path, want := range map[string]string{
		"big": "big is larger", "latin": "latin:2: ", "zeroed": "zeroed:1: ", "folder": "folder is a folder", "fifo": "fifo is a pipe",
	} {
		_, err := Read(path, 8)
		wantProblem(t, err, want)
	}
}

func wantProblem(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	} else if _, fix := health.Explain(err); fix == "" {
		t.Errorf("%v: no fix", err)
	}
}

func TestYAMLSkipsEmptyDocuments(t *testing.T) {
	roots, err := YAML("f", []byte("---\n# none\n---\na: 1\n\t\n\t# note\n---\n---\nb: 2\n...\n"))
	if err != nil || len(roots) != 2 || roots[0].Line != 4 || roots[1].Line != 9 {
		t.Errorf("got %v, %v", roots, err)
	}
}

func TestYAMLErrors(t *testing.T) {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"a:\n  - b\n\t- c\nd: e\n":                          "f:3: invalid YAML: the line is indented with a tab",
		"a: 1\nb: \"c\nd: 2\ne: 3\n":                        "f:2: invalid YAML: a quote is never closed",
		"a: 1\nb:\n  c: 1\n d: 2\ne: 3":                     "f:4: ",
		"a: 1\nb: [c\nd: 2\n":                               "f:2: ",
		"a: [1,\n  2,\n  3,\n  4]\nb: [c\n":                 "f:5: ",
		"```yaml\na: b\n```\n":                              "f:1: invalid YAML: found a Markdown",
		"a: 1\n---\nb: 2\n\tc: 3":                           "f:4: invalid YAML: the line is indented with a tab",
		"a: 1\n---\nb: 2\u2028---\u2028c: 3":                "f:2: a document starts after",
		"a: b: c":                                           "f:1: ",
		"a: 1\nb: *c":                                       "f:2: invalid YAML: a value that starts with *",
		"a: &a [*a]":                                        "nested more than",
		strings.Repeat("[", 101) + strings.Repeat("]", 101): "nested more than",
		strings.Repeat("[", 20_000):                         "nested too deeply",
		bomb:                                                "expands to more than",
	} {
		_, err := YAML("f", []byte(text))
		wantProblem(t, err, want)
	}
}

func TestNearest(t *testing.T) {
	known := []string{"v", "node-ip", "node-name", "tls-san"}
	for word, want := range map[string]string{
		"NodeName": "node-name", "node-naem": "node-name", "--tls_sans": "tls-san", "node-id": "node-ip", "x": "", "": "", "banana": "",
	} {
		if got := Nearest(word, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}

func FuzzCleanAndYAML(f *testing.F) {
	f.Add([]byte("\ufeffa:\r\n\u00a0- &b [c]\r\n  - *b # \xe9\x1a"))
	f.Add([]byte(inUTF16("a: 'b", binary.BigEndian)))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := Clean(data)
		if err != nil {
			wantProblem(t, err, "line ")
			return
		}
		if !utf8.Valid(text) || bytes.ContainsAny(text, "\r\x00") {
			t.Errorf("not clean: %q", text)
		}
		if _, err := YAML("f", text); err != nil {
			wantProblem(t, err, "f:")
		}
	})
}
