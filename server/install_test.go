package server

import (
	"slices"
	"testing"

	"skerry/internal/release"
)

func TestNoOfferedBinaryIsNewerThanTheServer(t *testing.T) {
	b := func(version, arch string) release.Binary { return release.Binary{Version: version, Arch: arch} }
	got := offeredBinaries(b("v1.10.0", "amd64"), []release.Binary{
		b("v1.9.0", "amd64"), b("v1.11.0", "amd64"),
		b("v1.10.0", "arm64"), b("v1.10.1", "arm64"), b("v1.9.0", "arm64"),
		b("v1.2.0", "armv7"), b("v1.10.0-rc.1", "armv7"), b("v1.9.0", "armv7"), b("v2.0.0", "armv7"),
	})
	if want := []release.Binary{b("v1.10.0", "amd64"), b("v1.10.0", "arm64"), b("v1.10.0-rc.1", "armv7")}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
