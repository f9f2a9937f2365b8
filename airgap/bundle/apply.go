package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"skerry/internal/atomicfile"
	"skerry/internal/depot"
	"skerry/internal/disk"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/progress"
	"skerry/internal/release"
	"skerry/internal/signing"
)

// ApplyOptions say where a bundle goes, and what of it.
type ApplyOptions struct {
	DataDir paths.Data
	Keys    signing.Keys
	// Kinds limits what is applied. Empty means all.
	Kinds []depot.Kind
	// OtherArch admits a bundle that is for other machines than this one.
	OtherArch bool
}

// Result is what Apply did.
type Result struct {
	ID string `json:"id"`
	// Signer is the ID of the trusted key.
	Signer  string        `json:"signer"`
	Applied depot.Catalog `json:"applied"`
	// Skipped are the charts and manifests, on an agent.
	Skipped depot.Catalog `json:"skipped,omitempty"`
	// Binaries are those among Applied. Each is at its digest's path in the depot.
	Binaries []release.Binary `json:"binaries,omitempty"`
	// StoredBytes is the size of the blobs that the depot lacked.
	StoredBytes int64 `json:"storedBytes"`
}

// Apply puts a bundle in the depot. It writes nothing until it has checked all,
// and running it again mends whatever an interruption left.
func Apply(ctx context.Context, path string, o ApplyOptions) (Result, error) {
	b, err := Open(path)
	if err != nil {
		return Result{}, err
	}
	defer b.Close()
	key, err := b.authenticate(o.Keys)
	if err != nil {
		return Result{}, err
	}
	if here := release.Here(); b.isForOthers() && !o.OtherArch {
		return Result{}, health.Problemf("make it with --arch "+here+", or use `skerry bundle apply --other-arch` to hold it for other nodes",
			"%s is for %s, and this machine is %s", path, strings.Join(b.Architectures, " and "), here)
	}
	result := Result{ID: b.ID, Signer: key.ID(), Applied: depot.Catalog{}}
	for _, e := range b.Entries {
		switch {
		case len(o.Kinds) > 0 && !slices.Contains(o.Kinds, e.Kind):
		case folderOf(o.DataDir, e.Kind) != "" && isAgent(o.DataDir):
			result.Skipped = append(result.Skipped, e)
		default:
			result.Applied = append(result.Applied, e)
		}
	}
	result.Binaries = result.Applied.Binaries()
	store := depot.Depot(o.DataDir.Depot())
	if err := store.Reclaim(ctx); err != nil {
		return Result{}, err
	}
	// The quick checks come first, and again under the lock.
	if _, err := b.plan(o.DataDir, result.Applied, store.Has); err != nil {
		return Result{}, err
	}
	if err := b.checkBytes(ctx); err != nil {
		return Result{}, err
	}
	if result.StoredBytes, err = b.install(ctx, o.DataDir, result.Applied); err != nil {
		return Result{}, err
	}
	return result, nil
}

func (b *Bundle) isForOthers() bool {
	return len(b.Architectures) > 0 && !slices.Contains(b.Architectures, release.Here())
}

// isAgent is false before the first start, when a machine may become either.
func isAgent(dir paths.Data) bool {
	_, noNode := os.Stat(dir.AgentTLS())
	_, noServer := os.Stat(dir.ServerTLS())
	return noNode == nil && errors.Is(noServer, fs.ErrNotExist)
}

// folderOf is where a server wants a kind as files, if it does.
func folderOf(dir paths.Data, kind depot.Kind) string {
	return map[depot.Kind]string{depot.Chart: dir.Join("server", "static"), depot.Manifest: dir.Join("server", "manifests")}[kind]
}

// work is the members that have what a depot lacks, and the size of that.
type work struct {
	members []int
	bytes   int64
}

// plan refuses entries that cannot be had, have no room, or would destroy something.
func (b *Bundle) plan(dir paths.Data, entries depot.Catalog, stored func(digest.Digest) bool) (w work, err error) {
	held, err := depot.Depot(dir.Depot()).Catalog()
	if errors.Is(err, fs.ErrPermission) {
		return w, health.Problemf("run it as root", "%w", err)
	} else if err != nil {
		return w, err
	}
	carried := map[digest.Digest]int{}
	for i, m := range b.Members {
		carried[m.content().Digest] = i
	}
	var files int64
	planned, stored := map[digest.Digest]bool{}, once(stored)
	for _, e := range entries {
		if err := b.mayReplace(dir, e, held); err != nil {
			return w, err
		}
		for _, blob := range e.Blobs {
			if planned[blob.Digest] || stored(blob.Digest) {
				continue
			}
			i, has := carried[blob.Digest]
			if !has {
				return w, health.Problemf("apply bundle "+b.Base+" first, or make this one without --since",
					"%s is a delta, and needs a part of the %s %s that is not on this machine", b.file.Name(), e.Kind, e.Name)
			}
			planned[blob.Digest], w.members, w.bytes = true, append(w.members, i), w.bytes+blob.Size
		}
		if folder := folderOf(dir, e.Kind); folder != "" {
			info, err := os.Stat(filepath.Join(folder, e.Name))
			if err == nil && !info.Mode().IsRegular() || err != nil && !errors.Is(err, fs.ErrNotExist) {
				return w, health.Problemf("move it away", "something is in the way of the file %s", filepath.Join(folder, e.Name))
			}
			if err != nil || planned[e.Blobs[0].Digest] {
				files += e.Blobs[0].Size
			}
		}
	}
	slices.Sort(w.members)
	return w, disk.NeedRoom(dir.Depot(), w.bytes+files)
}

// once spares reading a layer again for each image that shares it.
func once(ask func(digest.Digest) bool) func(digest.Digest) bool {
	yes := map[digest.Digest]bool{}
	return func(blob digest.Digest) bool {
		yes[blob] = yes[blob] || ask(blob)
		return yes[blob]
	}
}

// mayReplace protects the operator's own manifests, and other architectures' images.
func (b *Bundle) mayReplace(dir paths.Data, e depot.Entry, held depot.Catalog) error {
	old, has := held.Find(e.Kind, e.Name)
	if e.Kind == depot.Image && has && b.isForOthers() && old.Blobs[0] != e.Blobs[0] {
		return health.Problemf("make one bundle with every architecture in --arch, or first run `skerry bundle remove image "+e.Name+"`",
			"this machine holds another image %s, and would be left with only that for %s", e.Name, strings.Join(b.Architectures, " and "))
	}
	if e.Kind != depot.Manifest {
		return nil
	}
	path := filepath.Join(folderOf(dir, e.Kind), e.Name)
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() &&
		!depot.FileIs(path, e.Blobs[0].Digest) && (!has || !depot.FileIs(path, old.Blobs[0].Digest)) {
		return health.Problemf("move it out of that folder to take the bundle's, or give it another name to keep both",
			"the bundle would replace %s, which was edited or is not from a bundle", path)
	}
	return nil
}

func (b *Bundle) install(ctx context.Context, dir paths.Data, entries depot.Catalog) (stored int64, err error) {
	if err := atomicfile.MkdirAll(string(dir), 0o755); err != nil { // as a first start makes it
		return 0, health.Problemf("run it as root", "%w", err)
	}
	change, err := depot.Depot(dir.Depot()).Begin(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, change.Close()) }()
	w, err := b.plan(dir, entries, change.Intact)
	if err != nil {
		return 0, err
	}
	defer progress.Show("")
	meter := &progress.Meter{What: "Storing", Total: w.bytes}
	for _, i := range w.members {
		blob := b.Members[i].content()
		content, err := b.unpack(ctx, i)
		if err == nil {
			err = change.Put(blob.Digest, blob.Size, io.TeeReader(content, meter))
		}
		if err != nil {
			return 0, fmt.Errorf("storing %s: %w", b.Members[i].Path, err)
		}
	}
	held, err := change.Catalog()
	if err != nil {
		return 0, err
	}
	// Manifests are listed once written, or after a power cut the old files would look edited.
	rest := slices.DeleteFunc(withHeldPlatforms(entries, held), func(e depot.Entry) bool { return e.Kind == depot.Manifest })
	if err := change.Commit(rest...); err != nil {
		return 0, err
	}
	if err := publish(dir, entries); err != nil {
		return 0, health.Problemf("apply the bundle again", "its content is stored, but %w", err)
	}
	return w.bytes, change.Commit(entries.Of(depot.Manifest)...)
}

// withHeldPlatforms keeps one architecture's bundle from taking an image away from another.
func withHeldPlatforms(entries, held depot.Catalog) depot.Catalog {
	entries = slices.Clone(entries)
	for i, e := range entries {
		if old, has := held.Find(e.Kind, e.Name); has && old.Blobs[0] == e.Blobs[0] {
			more := slices.DeleteFunc(slices.Clone(e.Blobs), func(b depot.Blob) bool { return slices.Contains(old.Blobs, b) })
			entries[i].Blobs = slices.Concat(old.Blobs, more)
		}
	}
	return entries
}

// publish writes the manifests last, when all that they name is there.
func publish(dir paths.Data, entries depot.Catalog) error {
	store := depot.Depot(dir.Depot())
	if len(entries.Of(depot.Chart)) > 0 {
		if err := store.Export(depot.Chart, folderOf(dir, depot.Chart)); err != nil {
			return err
		}
	}
	// Only the bundle's own: the depot also lists those that other servers apply.
	for _, e := range entries.Of(depot.Manifest) {
		if err := store.ExportEntry(e, folderOf(dir, e.Kind)); err != nil {
			return err
		}
	}
	return nil
}
