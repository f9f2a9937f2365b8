package harness

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry/internal/paths"
	"skerry/internal/release"
	"skerry/internal/signing"
	"skerry/internal/version"
)

// Installed is where InstallBinary puts the binary.
const Installed = "/usr/local/bin/skerry"

// Build is the binary under test, as another release.
type Build struct {
	Version string
	Data    []byte
}

// NextBuild returns the binary under test with its major version raised. That
// is all that tells two releases apart here, and takes no second link.
func NextBuild(t testing.TB, majors int) Build {
	t.Helper()
	current, err := release.Inspect(SkerryBinary())
	Must(t, err)
	data, err := os.ReadFile(SkerryBinary())
	Must(t, err)
	dot := strings.IndexByte(current.Version, '.')
	at := bytes.Index(data, []byte(version.StampOpen+current.Version+version.StampClose)) + len(version.StampOpen)
	if data[at+dot-1] += byte(majors); data[at+dot-1] > '9' {
		t.Fatalf("cannot raise %s by %d in place", current.Version, majors)
	}
	return Build{string(data[at : at+len(current.Version)]), data}
}

// Broken clears the program's entry point, so that it dies before any of its code has run.
func (b Build) Broken() Build {
	const elfEntry = 24
	clear(b.Data[elfEntry : elfEntry+4])
	return b
}

// InstallBinary gives the host a binary of its own, which an upgrade can replace.
func (h *Host) InstallBinary(t testing.TB) {
	t.Helper()
	h.Run(t, "cp", "--remove-destination", SkerryBinary(), Installed)
}

// AddRelease puts a signed release in a folder of the host.
func (h *Host) AddRelease(t testing.TB, dir string, b Build, signer *signing.Signer) {
	t.Helper()
	h.Run(t, "mkdir", "-p", dir)
	Must(t, os.WriteFile(h.Path(filepath.Join(dir, release.FileName(release.Here()))), b.Data, 0o644))
	h.SignRelease(t, dir, signer)
}

// SignRelease makes a release of the files in a folder of the host.
func (h *Host) SignRelease(t testing.TB, dir string, signer *signing.Signer) {
	t.Helper()
	sums := h.Run(t, "sh", "-ec", `cd "$0"; rm -f "$@"; sha256sum *`, dir, release.SumsFile, release.SignatureFile)
	signature, err := signer.Sign([]byte(sums))
	Must(t, err)
	h.WriteFile(t, filepath.Join(dir, release.SumsFile), sums, 0o644)
	h.WriteFile(t, filepath.Join(dir, release.SignatureFile), string(signature), 0o644)
}

// TrustNewKey makes a key, and has the host trust it.
func (h *Host) TrustNewKey(t testing.TB) *signing.Signer {
	t.Helper()
	signer, err := signing.NewSigner()
	Must(t, err)
	h.WriteFile(t, paths.TrustedKeys+"/"+signer.Public().ID()+".pub", string(signer.Public().PEM()), 0o644)
	return signer
}
