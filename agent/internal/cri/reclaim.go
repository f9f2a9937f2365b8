package cri

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containerd/containerd/v2/core/snapshots/storage"
	"github.com/containerd/errdefs"
	bolt "go.etcd.io/bbolt"

	"skerry/internal/sweep"
)

// Reclaim removes what a power cut left half made under the root of a containerd that is not running.
// The snapshotter's database must have been checked, for a damaged page crashes its reader.
func Reclaim(ctx context.Context, root, snapshotter string) error {
	return errors.Join(
		reclaimDownloads(filepath.Join(root, "io.containerd.content.v1.content", "ingest")),
		reclaimLayers(ctx, SnapshotterDir(root, snapshotter)))
}

// SnapshotterDir is where a snapshotter keeps its layers and their index.
func SnapshotterDir(root, snapshotter string) string {
	return filepath.Join(root, "io.containerd.snapshotter.v1."+snapshotter)
}

// reclaimDownloads removes the unfinished blobs whose notes never reached the
// disk. containerd can neither resume nor collect those.
func reclaimDownloads(dir string) error {
	return removeUnless(dir, func(name string) bool {
		return !slices.ContainsFunc([]string{"ref", "startedat", "updatedat"}, func(note string) bool {
			info, err := os.Stat(filepath.Join(dir, name, note))
			return err != nil || info.Size() == 0
		})
	})
}

// reclaimLayers removes the folders that a snapshotter has made but not recorded.
// It would give the next layer the same name, and fail.
func reclaimLayers(ctx context.Context, root string) error {
	database := filepath.Join(root, "metadata.db")
	if _, err := os.Stat(database); err != nil {
		return nil //nolint:nilerr // this snapshotter has not been used
	}
	store, err := storage.NewMetaStore(database, func(o *bolt.Options) error {
		o.ReadOnly, o.Timeout = true, time.Second
		return nil
	})
	if err != nil {
		return err
	}
	defer store.Close()
	return store.WithTransaction(ctx, false, func(ctx context.Context) error {
		recorded, err := storage.IDMap(ctx)
		if err != nil && !errdefs.IsNotFound(err) { // which means that none is
			return err
		}
		return removeUnless(filepath.Join(root, "snapshots"), func(id string) bool { return recorded[id] != "" })
	})
}

func removeUnless(dir string, keep func(name string) bool) error {
	entries, _ := os.ReadDir(dir) // it is made on first use
	var names []string
	for _, entry := range entries {
		if !keep(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return new(sweep.Sweeper).Remove(dir, names...)
}
