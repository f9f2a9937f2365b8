package upgrade

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/ulikunitz/xz"

	"skerry/internal/atomicfile"
	"skerry/internal/depot"
	"skerry/internal/disk"
	"skerry/internal/download"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/progress"
	"skerry/internal/release"
	"skerry/internal/signing"
	"skerry/internal/textfile"
)

const (
	maxBinary = 1 << 30
	maxSums   = 1 << 20
	xzMagic   = "\xfd7zXZ\x00"
)

// Source is a release's folder, or one binary, on disk or on the web.
type Source struct {
	// folder and file are a path and a name, or the two parts of a URL. A release has no file.
	folder, file string
	web          *url.URL
	// sums are the digests that can be trusted, by name.
	sums map[string]digest.Digest
}

// OpenSource trusts the given SHA-256, or with none, a list of checksums beside
// the binaries that one of the keys has signed.
func OpenSource(ctx context.Context, where, sha256 string, keys signing.Keys) (*Source, error) {
	s := &Source{folder: where}
	if u, err := url.Parse(where); err == nil && (u.Scheme == "http" || u.Scheme == "https") {
		s.web, s.folder = u, u.Path
		if base := path.Base(u.Path); sha256 != "" || strings.HasPrefix(base, release.FileName("")) && !strings.HasSuffix(u.Path, "/") {
			s.folder, s.file = path.Split(u.Path)
		}
	} else if info, err := os.Stat(where); err != nil {
		return nil, health.Problemf("name a binary, a release's folder, a bundle or a URL", "%w", err)
	} else if !info.IsDir() {
		s.folder, s.file = filepath.Split(where)
	}
	if sha256 == "" {
		return s, s.readSums(ctx, keys)
	}
	sum := digest.NewDigestFromEncoded(digest.SHA256, strings.TrimPrefix(strings.ToLower(strings.TrimSpace(sha256)), "sha256:"))
	if sum.Validate() != nil || s.file == "" {
		return nil, health.Problemf("give the 64 hex digits that sha256sum prints for one file", "--sha256 does not fit %s", s.name(s.file))
	}
	s.sums = map[string]digest.Digest{s.file: sum}
	return s, nil
}

// Localize downloads a bundle, known by its ending, into dir, because it is read
// more than once. It returns anything else as it is.
func Localize(ctx context.Context, where, dir string) (path string, discard func(), err error) {
	u, err := url.Parse(where)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || !slices.Contains([]string{".tar", ".bundle"}, filepath.Ext(u.Path)) {
		return where, func() {}, nil //nolint:nilerr // it is no URL
	}
	from, err := download.Open(ctx, http.DefaultClient, where, false)
	if err != nil {
		return "", nil, health.Problemf("check the address and the link, and try again", "%w", err)
	}
	defer from.Close()
	if err := disk.NeedRoom(dir, max(from.Size, 0)); err != nil {
		return "", nil, err
	}
	// With no name, nothing is left of it after a power cut.
	to, err := os.CreateTemp(dir, ".download-*.new")
	if err != nil {
		return "", nil, err
	}
	if err = os.Remove(to.Name()); err == nil {
		_, err = io.Copy(io.MultiWriter(to, &progress.Meter{What: "Downloading the bundle", Total: from.Size}), from)
	}
	if err != nil {
		return "", nil, errors.Join(err, to.Close())
	}
	return fmt.Sprintf("/proc/self/fd/%d", to.Fd()), func() { to.Close() }, nil
}

// name is a file of the source, as it may be shown.
func (s *Source) name(file string) string {
	if s.web == nil {
		return filepath.Join(s.folder, file)
	}
	return s.web.Scheme + "://" + s.web.Host + path.Join("/", s.folder, file)
}

func (s *Source) open(ctx context.Context, file string) (r io.ReadCloser, size int64, err error) {
	if s.web == nil {
		info, err := os.Stat(s.name(file))
		if err != nil {
			return nil, 0, err
		}
		if !info.Mode().IsRegular() {
			return nil, 0, health.Problemf("copy it to a file first", "%s is not a plain file", s.name(file))
		}
		r, err = os.Open(s.name(file))
		return r, info.Size(), err
	}
	at := *s.web
	if file != s.file {
		at.Path, at.RawPath = path.Join("/", s.folder, file), ""
	}
	f, err := download.Open(ctx, http.DefaultClient, at.String(), false)
	if err != nil {
		return nil, 0, err
	}
	return f, max(f.Size, 0), nil
}

func (s *Source) readSums(ctx context.Context, keys signing.Keys) error {
	var texts [2][]byte
	for i, file := range []string{release.SumsFile, release.SignatureFile} {
		r, _, err := s.open(ctx, file)
		if errors.Is(err, fs.ErrNotExist) {
			return health.Problemf("put the release's "+release.SumsFile+" and "+release.SignatureFile+" there, or vouch for one file with --sha256",
				"nothing can be verified without %s", s.name(file))
		}
		if err != nil {
			return health.Problemf("check the address and the link, and try again", "%w", err)
		}
		texts[i], err = io.ReadAll(io.LimitReader(r, maxSums))
		if r.Close(); err != nil {
			return err
		}
	}
	sums := texts[0]
	_, err := keys.Verify(sums, texts[1])
	if clean, cleanErr := textfile.Clean(sums); err != nil && cleanErr == nil { // it may have come through Windows
		sums = clean
		_, err = keys.Verify(sums, texts[1])
	}
	if err != nil {
		return health.Problemf("fetch the release again, or put its signer's public key in "+paths.TrustedKeys, "%s: %w", s.name(release.SumsFile), err)
	}
	s.sums = parseSums(string(sums))
	return nil
}

func parseSums(text string) map[string]digest.Digest {
	sums := map[string]digest.Digest{}
	for line := range strings.Lines(text) {
		hex, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if sum := digest.NewDigestFromEncoded(digest.SHA256, hex); sum.Validate() == nil {
			sums[strings.TrimLeft(name, " *")] = sum
		}
	}
	return sums
}

// Single reports whether the source is one binary, whatever its architecture.
func (s *Source) Single() bool { return s.file != "" }

// Fetch writes the verified binary at path. It fails with fs.ErrNotExist if a
// release has none for the architecture.
func (s *Source) Fetch(ctx context.Context, arch, path string) (release.Binary, error) {
	if s.Single() {
		return s.fetch(ctx, s.file, path)
	}
	files := []string{release.FileName(arch), release.FileName(arch) + ".xz"}
	if s.web != nil {
		slices.Reverse(files)
	}
	for _, file := range files {
		if s.sums[file] != "" {
			if b, err := s.fetch(ctx, file, path); !errors.Is(err, fs.ErrNotExist) {
				return b, err
			}
		}
	}
	return release.Binary{}, health.Problemf("add it from the release", "%s: %w", s.name(files[0]), fs.ErrNotExist)
}

func (s *Source) fetch(ctx context.Context, file, path string) (b release.Binary, err error) {
	from, size, err := s.open(ctx, file)
	if err != nil {
		return b, err
	}
	defer from.Close()
	defer progress.Show("")
	sum := digest.SHA256.Digester()
	raw := bufio.NewReaderSize(io.TeeReader(io.LimitReader(from, maxBinary), io.MultiWriter(sum.Hash(), &progress.Meter{What: "Reading " + file, Total: size})), 64<<10)
	plain := io.Reader(raw)
	if start, _ := raw.Peek(len(xzMagic)); string(start) == xzMagic {
		// Its decoder allocates what a file asks for, so it gets only a verified one.
		packed := path + ".xz"
		defer os.Remove(packed) //nolint:errcheck // it may not have come
		if err := atomicfile.WriteFrom(packed, raw, 0o600); err != nil {
			return b, fmt.Errorf("copying %s: %w", s.name(file), err)
		}
		if err := s.vouch(file, sum.Digest()); err != nil {
			return b, err
		}
		f, err := os.Open(packed)
		if err != nil {
			return b, err
		}
		defer f.Close()
		if plain, err = xz.NewReader(bufio.NewReader(f)); err != nil {
			return b, fmt.Errorf("unpacking %s: %w", s.name(file), err)
		}
		plain = io.TeeReader(io.LimitReader(plain, maxBinary), &progress.Meter{What: "Unpacking " + file})
	}
	if err := atomicfile.WriteFrom(path, plain, 0o755); err != nil {
		return b, fmt.Errorf("copying %s: %w", s.name(file), err)
	}
	if err := s.vouch(file, sum.Digest()); err != nil {
		return b, errors.Join(err, os.Remove(path))
	}
	if b, err = release.Inspect(path); err != nil {
		return b, errors.Join(health.Problemf("name the binary itself, or its .xz", "%s is not a Skerry binary", s.name(file)), os.Remove(path))
	}
	return b, nil
}

// vouch goes by the content, so that a file may have been renamed.
func (s *Source) vouch(file string, sum digest.Digest) error {
	for _, trusted := range s.sums {
		if trusted == sum {
			return nil
		}
	}
	return health.Problemf("fetch or copy it again", "%s is cut short, altered or of another release: its SHA-256 is %s, not %s",
		s.name(file), sum.Encoded(), strings.TrimPrefix(cmp.Or(string(s.sums[file]), "one that is listed"), "sha256:"))
}

// Copy is a Request's Fetch for a binary that is known by its digest.
func Copy(b release.Binary, open func(context.Context) (io.ReadCloser, error)) func(context.Context, string) (release.Binary, error) {
	return func(ctx context.Context, path string) (release.Binary, error) {
		if err := b.Digest.Validate(); err != nil {
			return b, err
		}
		from, err := open(ctx)
		if err != nil {
			return b, err
		}
		defer from.Close()
		if err := atomicfile.WriteFrom(path, depot.Checked(from, b.Digest, b.Size), 0o755); err != nil {
			return b, fmt.Errorf("copying %s: %w", b.Version, err)
		}
		return release.Inspect(path)
	}
}

// FromDepot is Copy for a binary in this machine's depot.
func FromDepot(d depot.Depot, b release.Binary) func(context.Context, string) (release.Binary, error) {
	return Copy(b, func(context.Context) (io.ReadCloser, error) { return os.Open(d.Path(b.Digest)) })
}
