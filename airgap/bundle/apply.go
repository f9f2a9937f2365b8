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
	if here := release.Here(); len(b.Architectures) > 0 && !slices.Contains(b.Architectures, here) && !o.OtherArch {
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
	// The quick checks come first, and again under the lock.
	if _, err := b.plan(o.DataDir, result.Applied); err != nil {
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

// plan refuses entries that cannot be had or have no room.
func (b *Bundle) plan(dir paths.Data, entries depot.Catalog) (w work, err error) {
	store := depot.Depot(dir.Depot())
	if _, err := store.Catalog(); errors.Is(err, fs.ErrPermission) {
		return w, health.Problemf("run it as root", "%w", err)
	} else if err != nil {
		return w, err
	}
	carried := map[digest.Digest]int{}
	for i, m := range b.Members {
		carried[m.content().Digest] = i
	}
	var files int64
	planned := map[digest.Digest]bool{}
	for _, e := range entries {
		for _, blob := range e.Blobs {
			if planned[blob.Digest] || store.Has(blob.Digest) {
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

func (b *Bundle) install(ctx context.Context, dir paths.Data, entries depot.Catalog) (stored int64, err error) {
	if err := atomicfile.MkdirAll(string(dir), 0o755); err != nil { // as a first start makes it
		return 0, health.Problemf("run it as root", "%w", err)
	}
	change, err := depot.Depot(dir.Depot()).Begin(ctx)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, change.Close()) }()
	w, err := b.plan(dir, entries)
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
	if err := change.Commit(withHeldPlatforms(entries, held)...); err != nil {
		return 0, err
	}
	if err := publish(dir, entries); err != nil {
		return 0, health.Problemf("apply the bundle again", "its content is stored, but %w", err)
	}
	return w.bytes, nil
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
		text, err := os.ReadFile(store.Path(e.Blobs[0].Digest))
		if err == nil {
			err = atomicfile.Write(filepath.Join(folderOf(dir, e.Kind), e.Name), text, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
