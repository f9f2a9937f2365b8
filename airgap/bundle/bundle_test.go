package bundle

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"skerry/internal/depot"
	"skerry/internal/disk"
	"skerry/internal/paths"
	"skerry/internal/release"
	"skerry/internal/signing"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// site is an operator, and a machine that trusts the operator's key.
type site struct {
	testing.TB
	signer *signing.Signer
	ApplyOptions
}

func newSite(t testing.TB) *site {
	signer := must(signing.NewSigner())
	return &site{t, signer, ApplyOptions{DataDir: paths.Data(filepath.Join(t.TempDir(), "data")), Keys: signing.Keys{signer.Public()}}}
}

// draft has a manifest with the given text, a chart and a binary.
func (s *site) draft(base *Bundle, text string) *Draft {
	d := NewDraft(s.TempDir(), base)
	check(errors.Join(d.AddFile(depot.Manifest, "app/web.yaml", []byte(text)), d.AddFile(depot.Chart, "web.tgz", []byte("chart"))))
	file := filepath.Join(s.TempDir(), "binary")
	check(os.WriteFile(file, []byte("program"), 0o600))
	s.addBinary(d, file, "v1.0.0")
	return d
}

func (s *site) addBinary(d *Draft, file, version string) {
	blob := must(BlobOf(file))
	d.Architectures = []string{release.Here()}
	d.Entries = append(d.Entries, depot.BinaryEntry(release.Binary{Version: version, Arch: release.Here(), Digest: blob.Digest, Size: blob.Size}))
	if d.Lacks(blob.Digest) {
		check(d.AddCompressed(s.Context(), "release/"+version, blob, file))
	}
}

func (s *site) write(d *Draft) string {
	file := filepath.Join(s.TempDir(), "bundle.tar")
	check(d.Write(s.Context(), file, s.signer))
	return file
}

// forge signs an index that Write would refuse.
func (s *site) forge(change func(*Index)) string {
	d, file := s.draft(nil, "text"), filepath.Join(s.TempDir(), "bundle.tar")
	index := Index{Version: formatVersion, Entries: d.Entries, Members: d.members}
	change(&index)
	for i, m := range index.Members {
		d.files[m.Path] = filepath.Join(d.scratch, d.members[i].Digest.Encoded())
	}
	d.files[index.Members[2].Path] = must(filepath.Glob(d.scratch + "/packed*"))[0]
	check(d.write(s.Context(), file, index, s.signer))
	return file
}

func (s *site) apply(file string) Result { return must(Apply(s.Context(), file, s.ApplyOptions)) }

// state describes all under the data directory's parent.
func (s *site) state() (lines []string) {
	check(filepath.Walk(filepath.Dir(string(s.DataDir)), func(path string, info fs.FileInfo, err error) error {
		lines = append(lines, fmt.Sprint(path, info.Size(), info.ModTime()))
		return err
	}))
	return lines
}

func (s *site) expectRefusal(file, words string) {
	s.Helper()
	before := s.state()
	if _, err := Apply(s.Context(), file, s.ApplyOptions); err == nil || !strings.Contains(err.Error(), words) {
		s.Fatalf("got %v, want a refusal with %q", err, words)
	}
	if after := s.state(); !slices.Equal(before, after) {
		s.Fatalf("the refusal changed %q to %q", before, after)
	}
}

func (s *site) expectFile(name, want string) {
	s.Helper()
	if got, _ := os.ReadFile(s.DataDir.Join("server", name)); string(got) != want {
		s.Fatalf("%s has %q, want %q", name, got, want)
	}
}

func TestApplyAndRemove(t *testing.T) {
	s := newSite(t)
	file := s.write(s.draft(nil, "one"))
	result := s.apply(file)
	s.expectFile("manifests/app/web.yaml", "one")
	s.expectFile("static/web.tgz", "chart")
	program := depot.Depot(s.DataDir.Depot()).Path(result.Binaries[0].Digest)
	if got := must(os.ReadFile(program)); string(got) != "program" || !Is(file) || Is(program) {
		t.Fatalf("the binary is %q, or Is is wrong", got)
	}
	before := s.state()
	if again := s.apply(file); again.StoredBytes != 0 || !slices.Equal(before, s.state()) {
		t.Fatal("applying it again wrote something")
	}

	if _, err := Remove(t.Context(), s.DataDir, depot.Binary, []string{"v1.0.0", "v2.0.0"}); err == nil || len(must(Held(s.DataDir))) != 3 {
		t.Fatalf("an unknown name gave %v, or the other was removed", err)
	}
	check(os.WriteFile(s.DataDir.Join("server", "manifests", "app", "web.yaml"), []byte("edited"), 0o600))
	for kind, name := range map[depot.Kind]string{depot.Binary: "v1.0.0", depot.Chart: "web.tgz", depot.Manifest: "app/web.yaml"} {
		must(Remove(t.Context(), s.DataDir, kind, []string{name}))
	}
	s.expectFile("manifests/app/web.yaml", "edited")
	s.expectFile("static/web.tgz", "")
	if held, blobs := must(Held(s.DataDir)), must(os.ReadDir(filepath.Dir(program))); len(held)+len(blobs) > 0 {
		t.Fatalf("%v and %v are left", held, blobs)
	}
}

func TestOnlyWhatIsAskedForAndOfUse(t *testing.T) {
	for name, prepare := range map[string]func(*site){
		"kinds": func(s *site) { s.Kinds = []depot.Kind{depot.Binary} },
		"agent": func(s *site) { check(os.MkdirAll(s.DataDir.AgentTLS(), 0o700)) },
	} {
		s := newSite(t)
		prepare(s)
		s.apply(s.write(s.draft(nil, "one")))
		if _, err := os.Stat(s.DataDir.Server()); err == nil || len(must(Held(s.DataDir))) != 1 {
			t.Errorf("%s: more than the binary was applied", name)
		}
	}
}

func TestDeltas(t *testing.T) {
	s := newSite(t)
	files := []string{s.write(s.draft(nil, "0"))}
	for i := range 2 {
		base := must(Open(files[i]))
		defer base.Close()
		delta := s.draft(base, fmt.Sprint(i+1))
		if files = append(files, s.write(delta)); len(delta.members) != 1 {
			t.Fatalf("the delta has %v, want only the manifest", delta.members)
		}
		s.expectRefusal(files[i+1], "apply bundle "+base.ID+" first")
	}
	for i, file := range files {
		s.apply(file)
		s.expectFile("manifests/app/web.yaml", fmt.Sprint(i))
	}
}

func TestAnImageKeepsItsOtherPlatforms(t *testing.T) {
	s := newSite(t)
	for _, parts := range [][]string{{"index", "amd64"}, {"index", "arm64"}, {"new index", "arm64"}} {
		d := NewDraft(t.TempDir(), nil)
		image := depot.Entry{Kind: depot.Image, Name: "docker.io/library/web:1", MediaType: "index"}
		for _, part := range parts {
			check(d.AddBytes(part, []byte(part)))
			image.Blobs = append(image.Blobs, memberOf(part, []byte(part)).Blob)
		}
		d.Entries = depot.Catalog{image}
		s.apply(s.write(d))
		if got, want := len(must(Held(s.DataDir))[0].Blobs), map[bool]int{false: 2, true: 3}[parts[0]+parts[1] == "indexarm64"]; got != want {
			t.Fatalf("after %q it has %d blobs, want %d", parts, got, want)
		}
	}
}

func TestDamageAnywhereIsRefused(t *testing.T) {
	s := newSite(t)
	file := s.write(s.draft(nil, "one"))
	whole := must(os.ReadFile(file))
	f := must(os.OpenFile(file, os.O_RDWR, 0))
	defer f.Close()
	for i := 0; i < len(whole); i += 11 {
		must(f.WriteAt([]byte{whole[i] ^ 1<<(i%8)}, int64(i)))
		s.expectRefusal(file, "")
		must(f.WriteAt(whole[i:i+1], int64(i)))
	}
	must(f.WriteAt(header("extra", 0), int64(len(whole))))
	s.expectRefusal(file, "follow its end")
	for size := len(whole) - 1; size >= 0; size -= 31 {
		check(f.Truncate(int64(size)))
		s.expectRefusal(file, map[bool]string{true: "cut short", false: "not a bundle"}[size >= block])
	}
}

func TestSignedButUnsafe(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{"../x.yaml", "/etc/x.yaml", "a/../../x.yaml", "a//x.yaml", ".x.yaml", `..\x.yaml`, "a\n.yaml", ""} {
		for i := range 2 {
			s.expectRefusal(s.forge(func(x *Index) { x.Entries[i].Name = name }), "leaves its folder")
		}
		s.expectRefusal(s.forge(func(x *Index) { x.Members[0].Path = name }), "leaves its folder")
	}
	for words, change := range map[string]func(*Index){
		"newer format": func(x *Index) { x.Version++ },
		"and this machine": func(x *Index) {
			x.Architectures = slices.DeleteFunc(slices.Clone(release.Architectures), func(a string) bool { return a == release.Here() })
		},
		"not a valid binary": func(x *Index) { x.Entries[2].Name = "../amd64" },
		"not a valid chart":  func(x *Index) { x.Entries[1].Serial = 1 << 60 },
		"not a valid image":  func(x *Index) { x.Entries[0].Kind = depot.Image },
		"not a kind":         func(x *Index) { x.Entries[0].Kind = "key" },
		"not a valid part":   func(x *Index) { x.Entries[0].Blobs[0].Digest = "sha256:../../x" },
		"lacks its part":     func(x *Index) { x.Entries[0].Blobs[0].Digest = digest.FromString("other") },
		"more than one":      func(x *Index) { x.Entries = append(x.Entries, x.Entries[0]) },
		"file and a folder": func(x *Index) {
			x.Entries = append(x.Entries, depot.Entry{Kind: depot.Chart, Name: "web.tgz/a", Blobs: x.Entries[1].Blobs})
		},
		"too little disk": func(x *Index) { x.Entries[2].Blobs[0].Size, x.Members[2].Unpacked.Size = maxBlob, maxBlob },
	} {
		if words == "too little disk" && disk.NeedRoom(t.TempDir(), maxBlob) == nil {
			continue // this machine has a terabyte to spare
		}
		s.expectRefusal(s.forge(change), words)
	}
	stranger := newSite(t)
	s.expectRefusal(stranger.write(stranger.draft(nil, "one")), "no trusted key")
	check(os.MkdirAll(s.DataDir.Join("server", "static", "web.tgz"), 0o700))
	s.expectRefusal(s.write(s.draft(nil, "one")), "in the way")
}

func TestVerifyUnpacks(t *testing.T) {
	s := newSite(t)
	wrong := digest.FromString("other")
	b := must(Open(s.forge(func(x *Index) { x.Entries[2].Blobs[0].Digest, x.Members[2].Unpacked.Digest = wrong, wrong })))
	defer b.Close()
	if _, err := b.Verify(t.Context(), s.Keys); !errors.Is(err, depot.ErrMismatch) {
		t.Fatalf("got %v, want a mismatch", err)
	}
}

// If Go's tar writer changed, every bundle ever made would be refused.
func TestHeadersStayTheSame(t *testing.T) {
	const want = "63fd9997bb720ccc81ca6834f8df593d83200378bdb81d3dd62f6b303d0f2d8f"
	both := slices.Concat(header(indexName, 1), header("blobs/large", maxBlob))
	if got := digest.FromBytes(both).Encoded(); got != want {
		t.Errorf("the headers have the digest %s", got)
	}
	if h := must(tar.NewReader(bytes.NewReader(both[block:])).Next()); h.Size != maxBlob {
		t.Errorf("the size reads as %d", h.Size)
	}
}

func TestMemoryDoesNotGrowWithSize(t *testing.T) {
	// All that is ever allocated bounds what is held at once.
	allocated := func(size int64) uint64 {
		s, file := newSite(t), filepath.Join(t.TempDir(), "large")
		check(errors.Join(os.WriteFile(file, nil, 0o600), os.Truncate(file, size)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		d := NewDraft(t.TempDir(), nil)
		s.addBinary(d, file, "v1.0.0")
		plain := Member{Path: "plain", Blob: depot.Blob{Digest: must(digest.FromReader(io.LimitReader(zeros{}, size+1))), Size: size + 1}}
		check(os.Truncate(file, size+1))
		d.Add(plain, file)
		d.Entries = append(d.Entries, depot.Entry{Kind: depot.Chart, Name: "large.tgz", Blobs: []depot.Blob{plain.Blob}})
		path := s.write(d)
		b := must(Open(path))
		defer b.Close()
		must(b.Verify(t.Context(), s.Keys))
		if stored := s.apply(path).StoredBytes; stored != 2*size+1 {
			t.Fatalf("%d bytes were stored", stored)
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	small, large := allocated(1<<20), allocated(128<<20)
	if t.Logf("2 MiB of content took %d KiB, and 256 MiB took %d KiB", small>>10, large>>10); large > small+2<<20 {
		t.Fail()
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// FuzzIndex signs whatever it is given, to reach the checks behind the signature.
func FuzzIndex(f *testing.F) {
	s := newSite(f)
	b := must(Open(s.write(s.draft(nil, "one"))))
	defer b.Close()
	rest, file := must(os.ReadFile(b.file.Name()))[b.offsets[0]:], filepath.Join(f.TempDir(), "fuzzed")
	f.Add(b.text)
	f.Add([]byte(`{"version":1,"base":"a","entries":[{"kind":"image","name":"a.b/c:1"}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		signature := must(s.signer.Sign(text))
		check(os.WriteFile(file, must(io.ReadAll(io.MultiReader(framed(indexName, int64(len(text)), bytes.NewReader(text)),
			framed(signatureName, int64(len(signature)), bytes.NewReader(signature)), bytes.NewReader(rest)))), 0o600))
		b, err := Open(file)
		if err != nil {
			return
		}
		defer b.Close()
		_, _ = b.Verify(t.Context(), s.Keys) // it may fail, but not panic
		for _, e := range b.Entries {
			if len(e.Blobs) == 0 || !filepath.IsLocal(e.Name) {
				t.Fatalf("%+v was accepted", e)
			}
		}
	})
}

func TestTheOperatorsManifestIsKept(t *testing.T) {
	s := newSite(t)
	one, two := s.write(s.draft(nil, "one")), s.write(s.draft(nil, "two"))
	file := s.DataDir.Join("server", "manifests", "app", "web.yaml")
	check(errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte("own"), 0o600)))
	s.expectRefusal(one, "not from a bundle")
	check(os.WriteFile(file, []byte("one"), 0o600))
	s.apply(one)

	// An apply that ends before the manifest is written can be run again.
	obstacle := filepath.Join(filepath.Dir(file), ".web.yaml.new")
	check(os.MkdirAll(filepath.Join(obstacle, "full"), 0o700))
	if _, err := Apply(t.Context(), two, s.ApplyOptions); err == nil {
		t.Fatal("the manifest was written")
	}
	check(os.RemoveAll(obstacle))
	s.apply(two)
	s.expectFile("manifests/app/web.yaml", "two")

	check(os.WriteFile(file, []byte("edited"), 0o600))
	s.expectRefusal(one, "was edited")
}

func TestApplyingAgainMends(t *testing.T) {
	s := newSite(t)
	file, store := s.write(s.draft(nil, "one")), depot.Depot(s.DataDir.Depot())
	s.apply(file)
	chart := store.Path(digest.FromString("chart"))
	check(os.WriteFile(chart, []byte("CHART"), 0o600))
	if err := store.Export(depot.Chart, t.TempDir()); !errors.Is(err, depot.ErrMismatch) {
		t.Fatalf("exporting a damaged chart gave %v", err)
	}
	s.apply(file)
	check(store.Export(depot.Chart, t.TempDir()))

	half := filepath.Join(filepath.Dir(chart), ".sha256-0.new")
	check(os.WriteFile(half, []byte("half"), 0o600))
	huge := s.forge(func(x *Index) {
		x.Entries[2].Blobs[0] = depot.Blob{Digest: digest.FromString("huge"), Size: maxBlob}
		x.Members[2].Unpacked = x.Entries[2].Blobs[0]
	})
	_, err := Apply(t.Context(), huge, s.ApplyOptions)
	if _, gone := os.Stat(half); err == nil || gone == nil {
		t.Fatalf("got %v, want a refusal that comes after the half-written blob is removed", err)
	}
}

func TestAnotherArchitectureDoesNotReplaceAnImage(t *testing.T) {
	s := newSite(t)
	s.OtherArch = true
	bundle := func(arch, root string) string {
		d := NewDraft(t.TempDir(), nil)
		check(d.AddBytes(root, []byte(root)))
		d.Architectures = []string{arch}
		d.Entries = depot.Catalog{{Kind: depot.Image, Name: "docker.io/library/web:1", MediaType: "index", Blobs: []depot.Blob{memberOf(root, []byte(root)).Blob}}}
		return s.write(d)
	}
	other := release.Architectures[slices.IndexFunc(release.Architectures, func(a string) bool { return a != release.Here() })]
	s.apply(bundle(release.Here(), "index"))
	s.apply(bundle(other, "index"))
	s.expectRefusal(bundle(other, "another"), "holds another image")
}
