package gather

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"skerry/airgap/bundle"
	"skerry/airgap/upgrade"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/release"
)

// releaseFolder in the tar is one that the installer takes, once its binary is unpacked.
const releaseFolder = "release/"

type binary struct {
	release.Binary
	file string
}

func (g *gatherer) addBinaries(ctx context.Context) error {
	var all []binary
	for _, path := range g.Binaries {
		found, err := g.readBinaries(ctx, path)
		if err != nil {
			return err
		}
		all = append(all, found...)
	}
	if len(all) == 0 {
		return nil
	}
	slices.SortFunc(all, func(a, b binary) int { return strings.Compare(a.Arch, b.Arch) })
	var archs []string
	for _, b := range all {
		if b.Version != all[0].Version || slices.Contains(archs, b.Arch) {
			return health.Problemf("give one release, and one binary for each architecture", "there is both %s for %s and %s for %s",
				all[0].Version, all[0].Arch, b.Version, b.Arch)
		}
		archs = append(archs, b.Arch)
	}
	if len(g.Architectures) > 0 && !slices.Equal(archs, g.Architectures) {
		return health.Problemf("give a binary for each --arch, and no other", "the binaries are for %s, and --arch is %s", strings.Join(archs, ","), strings.Join(g.Architectures, ","))
	}
	g.Architectures = archs
	return g.addReleaseFolder(ctx, all)
}

// readBinaries takes a file as it is, and from a release only what a trusted key has signed.
func (g *gatherer) readBinaries(ctx context.Context, where string) (found []binary, err error) {
	named, _ := bundle.BlobOf(where) // a folder or URL has no digest
	source, err := upgrade.OpenSource(ctx, where, named.Digest.String(), append(slices.Clone(g.Trusted), g.Signer.Public()))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(g.Scratch, "binaries")
	if err != nil {
		return nil, err
	}
	for _, arch := range g.architectures() {
		b := binary{file: filepath.Join(dir, arch)}
		if b.Binary, err = source.Fetch(ctx, arch, b.file); err != nil {
			return nil, err
		}
		if found = append(found, b); source.Single() {
			break
		}
	}
	return found, nil
}

func sumLine(sum digest.Digest, name string) string { return sum.Encoded() + "  " + name + "\n" }

// addReleaseFolder lets a machine with no Skerry install it with the operator's key alone.
func (g *gatherer) addReleaseFolder(ctx context.Context, binaries []binary) error {
	var sums string
	for _, b := range binaries {
		entry := depot.BinaryEntry(b.Binary)
		if g.draft.Entries = append(g.draft.Entries, entry); !g.draft.Lacks(b.Digest) {
			continue
		}
		if err := g.draft.AddCompressed(ctx, releaseFolder+release.FileName(b.Arch), entry.Blobs[0], b.file); err != nil {
			return err
		}
		sums += sumLine(b.Digest, release.FileName(b.Arch))
	}
	if sums == "" {
		return nil
	}
	key := base64.StdEncoding.EncodeToString(g.Signer.Public().DER())
	script := []byte(strings.Replace(g.Installer, "\nRELEASE_KEY=''\n", "\nRELEASE_KEY='"+key+"'\n", 1))
	sums += sumLine(digest.FromBytes(script), "install.sh")
	signature, err := g.Signer.Sign([]byte(sums))
	return errors.Join(err,
		g.draft.AddBytes(releaseFolder+"install.sh", script),
		g.draft.AddBytes(releaseFolder+release.SumsFile, []byte(sums)),
		g.draft.AddBytes(releaseFolder+release.SignatureFile, signature))
}
