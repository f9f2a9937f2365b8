package images

import (
	"maps"
	"testing"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestAfterRelease(t *testing.T) {
	gone, kept := string(fileHolder("gone.tar")), string(fileHolder("kept.tar"))
	same, other := claim{Stamp: "s", Target: "current"}.String(), claim{Stamp: "s", Target: "older"}.String()
	for name, tc := range map[string]struct{ labels, want map[string]string }{
		"pinned by hand":  {map[string]string{pinnedLabel: pinnedValue}, nil},
		"not concerned":   {map[string]string{kept: other}, nil},
		"last holder":     {map[string]string{gone: same, "mine": "x"}, map[string]string{gone: "", pinnedLabel: ""}},
		"shared":          {map[string]string{gone: same, kept: same}, map[string]string{gone: ""}},
		"tag to get back": {map[string]string{gone: same, kept: other}, map[string]string{gone: "", kept: claim{Target: "older"}.String()}},
	} {
		record := ctrimages.Image{Labels: tc.labels, Target: ocispec.Descriptor{Digest: "current"}}
		if got := afterRelease(record, func(h holder, _ string) bool { return string(h) == gone }); !maps.Equal(got, tc.want) {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestClaimOfAnotherVersionMatchesNothing(t *testing.T) {
	if got := parseClaim(`{"version":2,"stamp":"s"}`); got != (claim{}) {
		t.Errorf("got %+v", got)
	}
}
