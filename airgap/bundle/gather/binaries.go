package gather

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/ulikunitz/xz"

	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/progress"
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

// readBinaries takes a file as it is, and from a release folder only what a trusted key has signed.
func (g *gatherer) readBinaries(ctx context.Context, path string) (found []binary, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		b, err := g.readBinary(ctx, path)
		return []binary{b}, err
	}
	sums, errSums := os.ReadFile(filepath.Join(path, release.SumsFile))
	signature, errSignature := os.ReadFile(filepath.Join(path, release.SignatureFile))
	if err = cmp.Or(errSums, errSignature); err == nil {
		_, err = append(slices.Clone(g.Trusted), g.Signer.Public()).Verify(sums, signature)
	}
	if err != nil {
		return nil, health.Problemf("fetch the release again, trust its key, or vouch for its binaries by naming their files", "the release in %s cannot be verified: %w", path, err)
	}
	for _, arch := range g.architectures() {
		name := release.FileName(arch)
		file := filepath.Join(path, name)
		if _, err := os.Stat(file); err != nil {
			file += ".xz"
		}
		b, err := g.readBinary(ctx, file)
		if err != nil {
			return nil, err
		}
		if b.Arch != arch || !strings.Contains("\n"+string(sums), "\n"+sumLine(b.Digest, name)) {
			return nil, health.Problemf("fetch the release again", "%s does not match %s", file, release.SumsFile)
		}
		found = append(found, b)
	}
	return found, nil
}

func sumLine(sum digest.Digest, name string) string { return sum.Encoded() + "  " + name + "\n" }

func (g *gatherer) readBinary(ctx context.Context, path string) (b binary, err error) {
	if b.file = path; filepath.Ext(path) == ".xz" {
		if b.file, err = g.unxz(ctx, path); err != nil {
			return b, fmt.Errorf("unpacking %s: %w", path, err)
		}
	}
	progress.Show("Reading " + path)
	b.Binary, err = release.Inspect(b.file)
	return b, err
}

func (g *gatherer) unxz(ctx context.Context, path string) (string, error) {
	from, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer from.Close()
	defer context.AfterFunc(ctx, func() { _ = from.Close() })()
	plain, err := xz.NewReader(bufio.NewReader(from))
	if err != nil {
		return "", err
	}
	to, err := os.CreateTemp(g.Scratch, filepath.Base(path))
	if err != nil {
		return "", err
	}
	_, err = io.Copy(io.MultiWriter(to, &progress.Meter{What: "Unpacking " + path}), plain)
	return to.Name(), errors.Join(err, to.Close())
}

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
