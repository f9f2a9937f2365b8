package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func TestNotices(t *testing.T) {
	dir := t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{
		"a/LICENSE":             {Data: []byte("shared terms\n")},
		"a/NOTICE.txt":          {Data: []byte("a notice with ``` in it")},
		"a/license.go":          {Data: []byte("package license")},
		"a/linked/COPYING":      {Data: []byte("inner terms")},
		"a/not-linked/LICENSE":  {Data: []byte("unused terms")},
		"b/LICENSE.md":          {Data: []byte("\r\n  shared terms  \r\n")},
		"unlicensed/library.go": {},
	})
	if err != nil {
		t.Fatal(err)
	}
	line := func(module, pkg string) string {
		return strings.Join([]string{module, "v1", dir + "/" + module, dir + "/" + pkg}, "\t") + "\n"
	}
	var out strings.Builder
	if err := run(strings.NewReader(line("b", "b")+line("a", "a/linked")+line("a", "a")), &out); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]int{
		"shared terms": 1, "- a v1 (LICENSE)\n- b v1 (LICENSE.md)\n": 1, "inner terms": 1, "````text\na notice": 1,
		"- GNU C Library\n- libseccomp\n": 1, "unused terms": 0, "package license": 0,
	} {
		if got := strings.Count(out.String(), text); got != want {
			t.Errorf("%q appears %d times, want %d", text, got, want)
		}
	}
	if err := run(strings.NewReader(line("unlicensed", "unlicensed")), &out); err == nil {
		t.Error("a module with no licence was accepted")
	}
}
