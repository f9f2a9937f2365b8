package release

import (
	"bytes"
	_ "crypto/sha256" // go-digest links no hash itself
	"debug/buildinfo"
	"errors"
	"io"
	"os"
	"regexp"

	"github.com/opencontainers/go-digest"

	"skerry/internal/health"
	"skerry/internal/version"
)

// Binary describes a build of Skerry.
type Binary struct {
	Version    string        `json:"version"`
	Kubernetes string        `json:"kubernetes"`
	Arch       string        `json:"arch"`
	Digest     digest.Digest `json:"digest"`
	Size       int64         `json:"size"`
}

// Inspect reads a binary of any architecture, and does not run it.
func Inspect(path string) (b Binary, err error) {
	f, err := os.Open(path)
	if err != nil {
		return b, err
	}
	defer f.Close()
	notOurs := health.Problemf("use a binary from a release, or from `make`", "%s is not a Skerry binary", path)
	info, err := buildinfo.Read(f)
	if err != nil {
		return b, notOurs
	}
	for _, dep := range info.Deps {
		if dep.Path == "k8s.io/kubernetes" {
			b.Kubernetes = dep.Version
		}
	}
	for _, setting := range info.Settings {
		if setting.Key == "GOARCH" {
			b.Arch, err = ParseArch(setting.Value)
		}
	}
	digester, stamp := digest.SHA256.Digester(), new(stampFinder)
	size, readErr := io.Copy(io.MultiWriter(digester.Hash(), stamp), f)
	if err := errors.Join(err, readErr); err != nil {
		return b, err
	}
	if b.Version, b.Digest, b.Size = stamp.found, digester.Digest(), size; b.Version == "" {
		return b, notOurs
	}
	return b, nil
}

const maxStamp = 128

// stampFinder is a Writer that picks out the release that a binary is stamped with.
type stampFinder struct {
	found string
	tail  []byte
}

func (s *stampFinder) Write(p []byte) (int, error) {
	if s.found != "" {
		return len(p), nil
	}
	s.tail = append(s.tail, p...)
	for _, rest, ok := bytes.Cut(s.tail, []byte(version.StampOpen)); ok; _, rest, ok = bytes.Cut(rest, []byte(version.StampOpen)) {
		// The program's own copy of StampOpen is followed by anything.
		text, _, closed := bytes.Cut(rest[:min(len(rest), maxStamp/2)], []byte(version.StampClose))
		if closed && IsVersion(string(text)) {
			s.found = string(text)
		}
	}
	s.tail = append(s.tail[:0], s.tail[max(0, len(s.tail)-maxStamp):]...)
	return len(p), nil
}

// IsVersion reports whether text names a release, as v1.2.3 or v1.2.3-rc.1 does.
func IsVersion(text string) bool {
	is, _ := regexp.MatchString(`^v\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?$`, text) // the pattern is valid
	return is
}
