package gather

import (
	"context"
	"errors"
	"fmt"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	maxDocument = 4 << 20
	maxNesting  = 4
)

var (
	errAbsent    = errors.New("not in the archive")
	errWrongArch = errors.New("is not built for")
)

// obtainer brings a blob into the store.
type obtainer func(context.Context, ocispec.Descriptor) error

func platformOf(arch string) ocispec.Platform {
	if arch == "armv7" {
		return ocispec.Platform{OS: "linux", Architecture: "arm", Variant: "v7"}
	}
	return ocispec.Platform{OS: "linux", Architecture: arch}
}

// partsFor returns the indexes, manifest, config and layers that a node of an
// architecture would choose, root first, or nothing. It obtains all but the layers.
func (g *gatherer) partsFor(ctx context.Context, root ocispec.Descriptor, arch string, obtain obtainer) ([]ocispec.Descriptor, error) {
	want := platformOf(arch)
	ranking := platforms.Only(want)
	// Only also admits 32-bit programs, which not every 64-bit processor runs.
	suits := func(p ocispec.Platform) bool {
		return ranking.Match(p) && platforms.Normalize(p).Architecture == want.Architecture
	}
	read := func(desc ocispec.Descriptor) error {
		if desc.Size > maxDocument {
			return fmt.Errorf("its part %s is larger than %d MiB", desc.Digest, maxDocument>>20)
		}
		return obtain(ctx, desc)
	}
	var parts []ocispec.Descriptor
	for desc := root; len(parts) < maxNesting; {
		if desc.Platform != nil && !suits(*desc.Platform) {
			return nil, nil
		}
		// Tools that save one platform of many keep the whole index.
		if err := read(desc); errors.Is(err, errAbsent) && len(parts) > 0 {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		if !ctrimages.IsIndexType(desc.MediaType) && !ctrimages.IsManifestType(desc.MediaType) {
			return nil, fmt.Errorf("it is a %q, which no node can run", desc.MediaType)
		}
		children, err := ctrimages.Children(ctx, g.store, desc)
		if err != nil || len(children) == 0 {
			return nil, err
		}
		if parts = append(parts, desc); ctrimages.IsManifestType(desc.MediaType) {
			if err := read(children[0]); err != nil {
				return nil, err
			}
			if desc.Platform == nil {
				if p, err := ctrimages.ConfigPlatform(ctx, g.store, children[0]); err != nil || !suits(p) {
					return nil, err
				}
			}
			return append(parts, children...), nil
		}
		// As in containerd, an entry that names no platform is the last resort.
		desc = children[0]
		for _, child := range children {
			if p := child.Platform; p != nil && suits(*p) && (desc.Platform == nil || ranking.Less(*p, *desc.Platform)) ||
				p == nil && desc.Platform != nil && !suits(*desc.Platform) {
				desc = child
			}
		}
	}
	return nil, fmt.Errorf("its indexes nest more than %d deep", maxNesting)
}
