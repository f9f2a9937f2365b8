package release

import (
	"slices"
	"strings"
	"testing"

	"skerry/internal/version"
)

func TestStampIsFoundWhereverWritesSplit(t *testing.T) {
	decoys := version.StampOpen + "other text}" + version.StampOpen + strings.Repeat("x", 200)
	text := []byte(decoys + version.StampOpen + "v1.22.3-rc.1" + version.StampClose + decoys)
	for size := 1; size <= len(text); size++ {
		var finder stampFinder
		for chunk := range slices.Chunk(text, size) {
			_, _ = finder.Write(chunk)
		}
		if finder.found != "v1.22.3-rc.1" {
			t.Fatalf("in writes of %d bytes: %q", size, finder.found)
		}
	}
}
