// Package release knows the files of a release, and what a binary is.
package release

import (
	"regexp"
	"runtime"
	"slices"

	semver "k8s.io/apimachinery/pkg/util/version"

	"skerry/internal/health"
)

// Architectures are those that Skerry is built for.
var Architectures = []string{"amd64", "arm64", "armv7"}

// The files of a release besides the binaries. SumsFile is as sha256sum writes
// it and lists every other file; SignatureFile is its signature, in DER.
const (
	SumsFile      = "SHA256SUMS"
	SignatureFile = SumsFile + ".sig"
)

// FileName is a binary's name in a release. With ".xz" it is the compressed download.
func FileName(arch string) string { return "skerry-linux-" + arch }

// Here is the architecture of the running binary.
func Here() string {
	arch, _ := ParseArch(runtime.GOARCH)
	return arch
}

// ParseArch takes an architecture as Go, Debian or uname names it.
func ParseArch(name string) (string, error) {
	aliases := map[string]string{"x86_64": "amd64", "aarch64": "arm64", "arm": "armv7", "armhf": "armv7", "armv7l": "armv7", "arm/v7": "armv7"}
	if arch, ok := aliases[name]; ok {
		return arch, nil
	}
	if !slices.Contains(Architectures, name) {
		return "", health.Problemf("use amd64, arm64 or armv7", "Skerry is not built for %q", name)
	}
	return name, nil
}

// Older reports whether release a came before b. A text that is no release did not.
func Older(a, b string) bool {
	// What `git describe` adds to a tag marks a later build, not a pre-release.
	described := regexp.MustCompile(`-\d+-g[0-9a-f]+$`)
	x, errX := semver.ParseSemantic(described.ReplaceAllString(a, ""))
	y, errY := semver.ParseSemantic(described.ReplaceAllString(b, ""))
	return errX == nil && errY == nil && x.LessThan(y)
}
