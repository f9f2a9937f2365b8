package tokens

import (
	"os"
	"strings"
	"testing"
)

func TestARetiredTokenNeverReturns(t *testing.T) {
	f := &Files{Dir: t.TempDir(), CAHash: strings.Repeat("0", 64)}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(f.Prepare("old", ""))
	_, err := f.Rotate("new")
	must(err)
	must(f.Prepare("old", ""))
	if f.Accepts("old") || !f.Accepts("new") {
		t.Error("a restart undid the rotation")
	}
	must(os.Truncate(f.path(serverFile), 0))
	must(f.Prepare("old", ""))
	if stored, err := f.read(serverFile); err != nil || stored == "old" {
		t.Errorf("a damaged file was replaced with %q: %v", stored, err)
	}
}
