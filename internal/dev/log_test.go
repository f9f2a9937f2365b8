package dev

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLogIsBoundedAndCanBeFollowed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "skerry.log")
	keepLog(path, strings.NewReader("old\n"))
	reader := followLog(path)
	output := strings.Repeat("0123456789abcde\n", (logMiB+1)<<16)
	keepLog(path, strings.NewReader(output))

	info, err := os.Stat(path)
	must(t, err)
	if info.Size() > logMiB<<20 {
		t.Errorf("the log has %d bytes", info.Size())
	}
	if got := reader.text(); got != output {
		t.Errorf("followed %d bytes, not the %d that were new", len(got), len(output))
	}
}
