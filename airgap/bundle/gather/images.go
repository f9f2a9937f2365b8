package gather

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/airgap/bundle"
	"skerry/airgap/images"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/progress"
)

func (g *gatherer) addImages(ctx context.Context) error {
	for _, path := range g.ImageArchives {
		if err := g.readArchive(ctx, path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	for _, text := range slices.Sorted(maps.Keys(g.wanted)) {
		name, err := reference.ParseDockerRef(text)
		if err != nil {
			return err
		}
		root, archived, err := g.inArchives(ctx, name)
		if err == nil && archived {
			err = g.addImage(ctx, text, root, g.present)
		} else if err == nil {
			err = g.pull(ctx, name)
		}
		if err != nil {
			return fmt.Errorf("the image %s, from %s: %w", text, g.wanted[text], err)
		}
	}
	return nil
}

func (g *gatherer) readArchive(ctx context.Context, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	meter := &progress.Meter{What: "Reading " + path}
	if info, err := f.Stat(); err == nil {
		meter.Total = info.Size()
	}
	found, err := images.Ingest(ctx, g.store, io.TeeReader(f, meter), filepath.Base(path))
	for name, roots := range found {
		for _, root := range roots {
			if !slices.ContainsFunc(g.archived[name], func(old ocispec.Descriptor) bool { return old.Digest == root.Digest }) {
				g.archived[name] = append(g.archived[name], root)
			}
		}
		err = errors.Join(err, g.want(name, path))
	}
	return err
}

// inArchives finds an image by its name or digest. Where one name was saved
// once for each architecture, it joins them under an index.
func (g *gatherer) inArchives(ctx context.Context, name reference.Named) (root ocispec.Descriptor, found bool, err error) {
	if pinned, is := name.(reference.Digested); is {
		all := slices.Concat(slices.Collect(maps.Values(g.archived))...)
		if i := slices.IndexFunc(all, func(d ocispec.Descriptor) bool { return d.Digest == pinned.Digest() }); i >= 0 {
			return all[i], true, nil
		}
		return root, false, nil
	}
	roots := g.archived[name.String()]
	if len(roots) == 0 {
		return root, false, nil
	} else if len(roots) == 1 {
		return roots[0], true, nil
	}
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}
	for _, arch := range g.architectures() {
		var chosen []ocispec.Descriptor
		for _, root := range roots {
			parts, err := g.partsFor(ctx, root, arch, g.present)
			if err != nil {
				return root, false, err
			}
			if i := slices.IndexFunc(parts, func(d ocispec.Descriptor) bool { return ctrimages.IsManifestType(d.MediaType) }); i >= 0 {
				chosen = append(chosen, ocispec.Descriptor{MediaType: parts[i].MediaType, Digest: parts[i].Digest, Size: parts[i].Size, Platform: new(platformOf(arch))})
			}
		}
		if chosen = slices.CompactFunc(chosen, func(a, b ocispec.Descriptor) bool { return a.Digest == b.Digest }); len(chosen) > 1 {
			return root, false, health.Problemf("give only one of them", "the archives hold different images of this name for %s", arch)
		}
		index.Manifests = append(index.Manifests, chosen...)
	}
	text, _ := json.Marshal(index) // strings and numbers cannot fail
	root = ocispec.Descriptor{MediaType: index.MediaType, Digest: digest.FromBytes(text), Size: int64(len(text))}
	return root, true, content.WriteBlob(ctx, g.store, root.Digest.String(), bytes.NewReader(text), root)
}

// present is the obtainer for archives, which have brought all that they will.
func (g *gatherer) present(ctx context.Context, desc ocispec.Descriptor) error {
	if _, err := g.store.Info(ctx, desc.Digest); err != nil {
		return health.Problemf("save the image again", "its part %s is %w", desc.Digest, errAbsent)
	}
	return nil
}

// addImage lists the root with its original digest, and what the architectures need under it.
func (g *gatherer) addImage(ctx context.Context, name string, root ocispec.Descriptor, obtain obtainer) error {
	var all []ocispec.Descriptor
	var lacking []string
	for _, arch := range g.architectures() {
		parts, err := g.partsFor(ctx, root, arch, obtain)
		if err != nil {
			return err
		}
		if all = append(all, parts...); len(parts) == 0 {
			lacking = append(lacking, arch)
		}
	}
	switch archs := strings.Join(lacking, " or "); {
	case len(all) == 0:
		return health.Problemf("build it for that, choose another --arch, or leave it out with --skip-image", "it %w %s", errWrongArch, archs)
	case len(lacking) > 0 && !g.PartialImages:
		return health.Problemf("build it for that too, or give --partial-images if only the other nodes run it", "it %w %s", errWrongArch, archs)
	case len(lacking) > 0:
		warnf("%s %v %s", name, errWrongArch, archs)
	}
	entry := depot.Entry{Kind: depot.Image, Name: name, MediaType: root.MediaType}
	for _, part := range all {
		blob := depot.Blob{Digest: part.Digest, Size: part.Size}
		if !slices.Contains(entry.Blobs, blob) {
			entry.Blobs = append(entry.Blobs, blob)
		}
		if !g.draft.Lacks(blob.Digest) {
			continue
		}
		if err := obtain(ctx, part); err != nil {
			return err
		}
		if err := g.addPart(ctx, blob, strings.HasSuffix(part.MediaType, ".tar")); err != nil {
			return err
		}
	}
	g.draft.Entries = append(g.draft.Entries, entry)
	return nil
}

// addPart compresses a plain layer, as `docker save` writes them, for the journey only: its digest must stay.
func (g *gatherer) addPart(ctx context.Context, blob depot.Blob, plain bool) error {
	name := bundle.BlobPath(blob.Digest)
	file := filepath.Join(g.Scratch, name) // the store is an OCI layout too
	if !plain {
		g.draft.Add(bundle.Member{Path: name, Blob: blob}, file)
		return nil
	}
	return g.draft.AddCompressed(ctx, name, blob, file)
}
