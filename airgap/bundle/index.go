// Package bundle writes, checks and applies bundles: tar files that begin with
// a signed index of all that follows. docs/bundles.md has the format.
package bundle

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"

	"skerry/internal/depot"
	"skerry/internal/manifest"
	"skerry/internal/release"
)

const (
	formatVersion = 1

	indexName     = "index.json"
	signatureName = indexName + ".sig"

	maxIndex     = 16 << 20
	maxSignature = 512
	maxBlob      = 1 << 40
	// maxIndexValues bounds the memory of an index, which is decoded before it is believed.
	maxIndexValues = 250_000
	// maxMemberName is what a tar header holds with no extension.
	maxMemberName = 100
	// maxNamePart leaves room for the name of a temporary file.
	maxNamePart  = 200
	maxNameDepth = 16
)

// Index is the signed part of a bundle.
type Index struct {
	Version int `json:"version"`
	// Signer is the ID of the key that is said to have signed. It serves only to explain a refusal.
	Signer string `json:"signer"`
	// Architectures is empty if the bundle has neither images nor binaries.
	Architectures []string `json:"architectures,omitempty"`
	// Base is the ID of the bundle whose blobs a delta leaves out.
	Base    string        `json:"base,omitempty"`
	Entries depot.Catalog `json:"entries"`
	// Members are the rest of the tar, in order.
	Members []Member `json:"members"`
}

// Member is a file in the tar.
type Member struct {
	Path string `json:"path"`
	depot.Blob
	// Unpacked is set if the file is a blob in gzip.
	Unpacked depot.Blob `json:"unpacked,omitzero"`
}

// content is the blob that a member brings.
func (m Member) content() depot.Blob {
	if m.Unpacked != (depot.Blob{}) {
		return m.Unpacked
	}
	return m.Blob
}

func tooManyValues(index []byte) bool { return bytes.Count(index, []byte(",")) >= maxIndexValues }

// validate refuses what no signature can make safe.
func (x Index) validate() error {
	sizes := map[digest.Digest]int64{}
	checkBlob := func(b depot.Blob) error {
		size, seen := sizes[b.Digest]
		if b.Digest.Validate() != nil || b.Digest.Algorithm() != digest.SHA256 || b.Size < 0 || b.Size > maxBlob || seen && size != b.Size {
			return fmt.Errorf("%q of %d bytes is not a valid part", b.Digest, b.Size)
		}
		sizes[b.Digest] = b.Size
		return nil
	}
	for _, arch := range x.Architectures {
		if !slices.Contains(release.Architectures, arch) {
			return fmt.Errorf("%q is not an architecture", arch)
		}
	}
	if strings.Trim(x.Signer+x.Base, "0123456789abcdef") != "" {
		return fmt.Errorf("%q or %q is not an ID", x.Signer, x.Base)
	}
	names, carried := map[string]bool{indexName: true, signatureName: true}, map[digest.Digest]bool{}
	for _, m := range x.Members {
		if !isSafePath(m.Path) || len(m.Path) > maxMemberName || names[m.Path] {
			return fmt.Errorf("the path %q leaves its folder, or is not valid", m.Path)
		}
		for _, b := range []depot.Blob{m.Blob, m.content()} {
			if err := checkBlob(b); err != nil {
				return err
			}
		}
		names[m.Path], carried[m.content().Digest] = true, true
	}
	clear(names)
	for _, e := range x.Entries {
		if err := checkEntry(e); err != nil {
			return err
		}
		key := string(e.Kind) + "/" + e.Name
		if names[key] {
			return fmt.Errorf("there is more than one %s %s", e.Kind, e.Name)
		}
		names[key] = true
		for _, b := range e.Blobs {
			if err := checkBlob(b); err != nil {
				return err
			}
			if x.Base == "" && !carried[b.Digest] {
				return fmt.Errorf("the %s %s lacks its part %s", e.Kind, e.Name, b.Digest)
			}
		}
	}
	for _, e := range slices.Concat(x.Entries.Of(depot.Chart), x.Entries.Of(depot.Manifest)) {
		for dir := path.Dir(e.Name); dir != "."; dir = path.Dir(dir) {
			if names[string(e.Kind)+"/"+dir] {
				return fmt.Errorf("the %s %s is both a file and a folder", e.Kind, dir)
			}
		}
	}
	return nil
}

func checkEntry(e depot.Entry) error {
	valid := len(e.Blobs) == 1
	switch e.Kind {
	case depot.Image:
		name, err := reference.ParseDockerRef(e.Name)
		valid = err == nil && name.String() == e.Name && len(e.Blobs) > 0 && e.MediaType != ""
		if pinned, is := name.(reference.Digested); valid && is {
			valid = pinned.Digest() == e.Blobs[0].Digest
		}
	case depot.Binary:
		version, arch, _ := strings.Cut(e.Name, "/")
		valid = valid && release.IsVersion(version) && slices.Contains(release.Architectures, arch)
	case depot.Chart, depot.Manifest:
		if !isSafePath(e.Name) {
			return fmt.Errorf("the path %q leaves its folder, or is not valid", e.Name)
		}
		valid = valid && (e.Kind == depot.Chart || manifest.HasExtension(e.Name) && e.Blobs[0].Size <= manifest.MaxBytes)
	default:
		return fmt.Errorf("%q is not a kind of content", e.Kind)
	}
	if !valid || e.Serial != 0 {
		return fmt.Errorf("%q is not a valid %s", e.Name, e.Kind)
	}
	return nil
}

// isSafePath admits relative paths with no hidden part, and so no "..".
func isSafePath(name string) bool {
	parts := strings.Split(name, "/")
	return len(parts) <= maxNameDepth && !slices.ContainsFunc(parts, func(part string) bool {
		return part == "" || part[0] == '.' || len(part) > maxNamePart || strings.ContainsFunc(part, func(r rune) bool {
			return r == '\\' || r == unicode.ReplacementChar || unicode.IsControl(r)
		})
	})
}
