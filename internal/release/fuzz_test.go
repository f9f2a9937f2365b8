package release

import (
	"strings"
	"testing"

	"skerry/internal/version"
)

func FuzzStamp(f *testing.F) {
	f.Add("a"+version.StampOpen+"v1.2", ".3-rc.1"+version.StampClose)
	f.Fuzz(func(t *testing.T, first, second string) {
		var s stampFinder
		_, _ = s.Write([]byte(first))
		_, _ = s.Write([]byte(second))
		if s.found != "" && (!strings.Contains(first+second, version.StampOpen+s.found+version.StampClose) || Older(s.found, s.found)) {
			t.Errorf("found %q", s.found)
		}
	})
}
