package bundle

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/distribution/reference"

	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/paths"
)

// Held returns what a machine's depot holds.
func Held(dir paths.Data) (depot.Catalog, error) {
	catalog, err := depot.Depot(dir.Depot()).Catalog()
	if errors.Is(err, os.ErrPermission) {
		err = health.Problemf("run it as root", "%w", err)
	}
	return slices.DeleteFunc(append(depot.Catalog{}, catalog...), func(e depot.Entry) bool { return len(e.Blobs) == 0 }), err
}

// Remove takes the named entries out of the depot, or none if a name is unknown.
// A version names the binaries of all architectures.
func Remove(ctx context.Context, dir paths.Data, kind depot.Kind, names []string) (removed depot.Catalog, err error) {
	held, err := Held(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(held.Of(kind), func(e depot.Entry) bool { return isNamed(e, name) }) {
			return nil, health.Problemf("see `skerry bundle list`", "this machine holds no %s %s", kind, name)
		}
	}
	change, err := depot.Depot(dir.Depot()).Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, change.Close()) }()
	var marks depot.Catalog
	for _, e := range held.Of(kind) {
		if !slices.ContainsFunc(names, func(name string) bool { return isNamed(e, name) }) {
			continue
		}
		// The file goes first, so that a rerun after a power cut still finds the entry.
		if folder := folderOf(dir, kind); folder != "" {
			if err := depot.RemoveExported(e, folder); err != nil {
				return nil, err
			}
		}
		removed, marks = append(removed, e), append(marks, depot.Entry{Kind: kind, Name: e.Name})
	}
	return removed, change.Commit(marks...)
}

func isNamed(e depot.Entry, name string) bool {
	if full, err := reference.ParseDockerRef(name); err == nil && e.Kind == depot.Image {
		name = full.String()
	}
	return e.Name == name || e.Kind == depot.Binary && filepath.Dir(e.Name) == name
}
