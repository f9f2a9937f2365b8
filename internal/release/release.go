// Package release knows the files of a release, and what a binary is.
package release

import (
	"runtime"
	"slices"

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
