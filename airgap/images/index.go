package images

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/health"
)

const (
	maxIndexSize = 4 << 20
	// maxIndexValues bounds its memory: three bytes of JSON can make a descriptor.
	maxIndexValues = 100_000
)

// imagesIn returns the images of an archive's index that can run here, and
// what is wrong with the rest.
func imagesIn(ctx context.Context, store content.Provider, indexDesc ocispec.Descriptor, file string) (found []image, problems []error) {
	names, entries, problems := namedEntries(ctx, store, indexDesc, file)
	for _, name := range names {
		if img, err := runnable(ctx, store, name, entries[name.String()]); err != nil {
			problems = append(problems, err)
		} else {
			found = append(found, img)
		}
	}
	return found, problems
}

// namedEntries sorts an index's entries by name. One name may have an entry for each platform.
func namedEntries(ctx context.Context, store content.Provider, indexDesc ocispec.Descriptor, file string) (names []reference.Named, entries map[string][]ocispec.Descriptor, problems []error) {
	index, err := readIndex(ctx, store, indexDesc)
	if err != nil {
		return nil, nil, []error{health.Problemf(fixArchive, "reading index.json: %w", err)}
	}
	entries = map[string][]ocispec.Descriptor{}
	var unnamed []ocispec.Descriptor
	for _, entry := range index.Manifests {
		name, err := entryName(entry.Annotations, file)
		switch {
		case isAttachment(entry):
		case err != nil:
			problems = append(problems, err)
		case name == nil:
			unnamed = append(unnamed, entry)
		default:
			if entries[name.String()] == nil {
				names = append(names, name)
			}
			entries[name.String()] = append(entries[name.String()], entry)
		}
	}
	// Beside named images, tools list parts and signatures without a name.
	if len(names) == 0 && len(problems) == 0 {
		what := "the archive holds no image"
		if len(unnamed) > 0 {
			what = "the image in the archive has no name"
		}
		problems = append(problems, health.Problemf(
			"save it by name, not by id: docker save NAME:TAG, or skopeo copy SOURCE oci-archive:FILE:NAME:TAG", "%s", what))
	}
	return names, entries, problems
}

func readIndex(ctx context.Context, store content.Provider, desc ocispec.Descriptor) (index ocispec.Index, err error) {
	if desc.Size > maxIndexSize {
		return index, fmt.Errorf("it is larger than %d MiB", maxIndexSize>>20)
	}
	data, err := content.ReadBlob(ctx, store, desc)
	if err != nil {
		return index, err
	}
	if bytes.Count(data, []byte(",")) >= maxIndexValues {
		return index, fmt.Errorf("it has more than %d values", maxIndexValues)
	}
	err = json.Unmarshal(data, &index)
	return index, err
}

// isAttachment tells attestations and signatures from images.
func isAttachment(entry ocispec.Descriptor) bool {
	return entry.Annotations[ctrimages.AnnotationManifestSubject] != "" ||
		entry.Platform != nil && entry.Platform.OS == "unknown"
}

// entryName returns the name in an index entry's annotations, or nil. An entry
// that has only a tag is named after the file.
func entryName(annotations map[string]string, file string) (reference.Named, error) {
	text := annotations[ctrimages.AnnotationImageName]
	if text == "" {
		text = annotations[ocispec.AnnotationRefName]
		if text != "" && !strings.ContainsAny(text, "/:@") {
			text = strings.ToLower(archiveStem(file)) + ":" + text
		}
	}
	if text == "" || digest.Digest(text).Validate() == nil {
		return nil, nil
	}
	name, err := reference.ParseDockerRef(text)
	if err != nil {
		return nil, health.Problemf("save the image under a full name, such as example.com/app:1", "%q is not an image name: %w", text, err)
	}
	return name, nil
}

// runnable picks the entry that suits this machine best and checks that it is whole.
func runnable(ctx context.Context, store content.Provider, name reference.Named, entries []ocispec.Descriptor) (image, error) {
	here := platforms.Default()
	var best image
	var bestPlatform ocispec.Platform
	var others []string
	for _, entry := range entries {
		// Tools that save one platform of many keep the whole index, so only
		// the blobs tell what is in the archive.
		for _, p := range presentPlatforms(ctx, store, entry) {
			if !here.Match(p) {
				others = append(others, platforms.Format(p))
			} else if best.name == nil || here.Less(p, bestPlatform) {
				best, bestPlatform = image{name: name, target: entry}, p
			}
		}
	}
	if best.name == nil && len(others) > 0 {
		slices.Sort(others)
		want := platforms.Format(platforms.DefaultSpec())
		return image{}, health.Problemf("pull or build it with --platform "+want+" and save it again",
			"%s is for %s, and this machine is %s", name, strings.Join(slices.Compact(others), ", "), want)
	}
	if best.name != nil {
		if readable, required, _, missing, err := ctrimages.Check(ctx, store, best.target, here); err == nil && readable && len(missing) == 0 {
			best.id = required[0].Digest.String() // the config comes first
			best.target.Annotations = nil
			return best, nil
		}
	}
	return image{}, health.Problemf(fixArchive, "parts of %s are missing or damaged", name)
}

// presentPlatforms returns the platforms under desc whose manifest and config
// can be read.
func presentPlatforms(ctx context.Context, store content.Provider, desc ocispec.Descriptor) (present []ocispec.Platform) {
	for desc := range reachable(ctx, store, desc) {
		if ctrimages.IsConfigType(desc.MediaType) && desc.Size <= maxIndexSize {
			if p, err := ctrimages.ConfigPlatform(ctx, store, desc); err == nil {
				present = append(present, p)
			}
		}
	}
	return present
}

// reachable yields desc and all that it leads to, but for attachments. Each blob
// comes once, however many indexes name it, and need not be present.
func reachable(ctx context.Context, store content.Provider, desc ocispec.Descriptor) iter.Seq[ocispec.Descriptor] {
	return func(yield func(ocispec.Descriptor) bool) {
		for queue, seen := []ocispec.Descriptor{desc}, map[digest.Digest]bool{}; len(queue) > 0; queue = queue[1:] {
			desc := queue[0]
			if seen[desc.Digest] || desc.Digest.Validate() != nil || isAttachment(desc) {
				continue
			}
			seen[desc.Digest] = true
			if !yield(desc) {
				return
			}
			if desc.Size <= maxIndexSize {
				children, _ := ctrimages.Children(ctx, store, desc) // what cannot be read leads nowhere
				queue = append(queue, children...)
			}
		}
	}
}
