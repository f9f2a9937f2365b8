package images

import (
	"bytes"
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// layout builds the files of an OCI archive.
type layout struct {
	*testing.T
	files map[string][]byte
}

func (l layout) add(mediaType string, value any) ocispec.Descriptor {
	data, err := json.Marshal(value)
	if err != nil {
		l.Fatal(err)
	}
	b := newBlob(mediaType, data)
	l.files["blobs/sha256/"+b.Digest.Encoded()] = data
	return b.Descriptor
}

func (l layout) image(os, arch string) ocispec.Descriptor {
	platform := ocispec.Platform{OS: os, Architecture: arch}
	layer := l.add(ocispec.MediaTypeImageLayer, arch)
	config := l.add(ocispec.MediaTypeImageConfig, ocispec.Image{Platform: platform, RootFS: ocispec.RootFS{DiffIDs: []digest.Digest{layer.Digest}}})
	desc := l.add(ocispec.MediaTypeImageManifest, ocispec.Manifest{Config: config, Layers: []ocispec.Descriptor{layer}})
	desc.Platform = &platform
	return desc
}

func (l layout) native() ocispec.Descriptor  { return l.image("linux", runtime.GOARCH) }
func (l layout) foreign() ocispec.Descriptor { return l.image("linux", "s390x") }

func (l layout) index(entries ...ocispec.Descriptor) ocispec.Descriptor {
	return l.add(ocispec.MediaTypeImageIndex, ocispec.Index{Manifests: entries})
}

func (l layout) without(desc ocispec.Descriptor) ocispec.Descriptor {
	delete(l.files, "blobs/sha256/"+desc.Digest.Encoded())
	return desc
}

func (l layout) archive(entries ...ocispec.Descriptor) []byte {
	l.files["index.json"] = l.files["blobs/sha256/"+l.index(entries...).Digest.Encoded()]
	l.files["oci-layout"] = []byte(`{"imageLayoutVersion":"1.0.0"}`)
	return tarOf(l, l.files)
}

func named(name string, desc ocispec.Descriptor) ocispec.Descriptor {
	desc.Annotations = map[string]string{ocispec.AnnotationRefName: name}
	return desc
}

// describe returns the names of an archive's images, then its problems.
func describe(t *testing.T, store content.Store, archive []byte) string {
	index, err := ingest(t.Context(), store, bytes.NewReader(archive))
	if err != nil {
		return err.Error()
	}
	found, problems := imagesIn(t.Context(), store, index, "Web.oci.tar.gz")
	text := ""
	for _, img := range found {
		if config, err := ctrimages.ConfigPlatform(t.Context(), store, ocispec.Descriptor{Digest: digest.Digest(img.id)}); err != nil || config.Architecture != runtime.GOARCH {
			t.Errorf("the id of %s is not that of its config for this machine: %v", img.name, err)
		}
		text += img.name.String() + ";"
	}
	if err := errors.Join(problems...); err != nil {
		return text + err.Error()
	}
	return text + "ok"
}

func TestImagesIn(t *testing.T) {
	for name, tc := range map[string]struct {
		build func(l layout) []byte
		want  string
	}{
		"short name": {func(l layout) []byte { return l.archive(named("app:1", l.native())) }, "docker.io/library/app:1;ok"},
		"bare tag":   {func(l layout) []byte { return l.archive(named("v2", l.native())) }, "docker.io/library/web:v2;ok"},
		"containerd's name": {func(l layout) []byte {
			entry := named("1", l.native())
			entry.Annotations[ctrimages.AnnotationImageName] = "a.test/app:1"
			return l.archive(entry)
		}, "a.test/app:1;ok"},
		"one platform saved of many": {func(l layout) []byte {
			return l.archive(named("a.test/app:1", l.index(l.without(l.foreign()), l.native(), l.image("unknown", "unknown"))))
		}, "a.test/app:1;ok"},
		"an entry for each platform": {func(l layout) []byte {
			return l.archive(named("a.test/app:1", l.foreign()), named("a.test/app:1", l.native()), l.image("unknown", "unknown"))
		}, "a.test/app:1;ok"},
		"the wrong platform saved": {func(l layout) []byte {
			return l.archive(named("a.test/app:1", l.index(l.foreign(), l.without(l.native()))))
		}, "a.test/app:1 is for linux/s390x"},
		"one good, one foreign": {func(l layout) []byte {
			return l.archive(named("a.test/bad:1", l.foreign()), named("a.test/good:1", l.native()))
		}, "a.test/good:1;a.test/bad:1 is for linux/s390x"},
		"missing layer": {func(l layout) []byte {
			entry := named("a.test/app:1", l.native())
			l.without(l.add("", runtime.GOARCH))
			return l.archive(entry)
		}, "parts of a.test/app:1 are missing"},
		"no name":      {func(l layout) []byte { return l.archive(l.native()) }, "the image in the archive has no name"},
		"bad name":     {func(l layout) []byte { return l.archive(named("a.test/App:1", l.native())) }, `"a.test/App:1" is not an image name`},
		"no image":     {func(l layout) []byte { return l.archive() }, "the archive holds no image"},
		"a filesystem": {func(l layout) []byte { return tarOf(l, map[string][]byte{"bin/sh": {1}}) }, "the archive has neither"},
		"cut short":    {func(l layout) []byte { return l.archive(l.native())[:520] }, "the archive is cut short"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := describe(t, newMemoryStore(), tc.build(layout{t, map[string][]byte{}})); !strings.HasPrefix(got, tc.want) {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestCutArchiveDoesNotSpoilTheNext(t *testing.T) {
	store := newMemoryStore()
	l := layout{t, map[string][]byte{}}
	whole := l.archive(named("a.test/app:1", l.native()))
	cut := tarOf(t, map[string][]byte{"index.json": bytes.Repeat([]byte("x"), len(l.files["index.json"]))})[:550]
	if got := describe(t, store, cut); !strings.Contains(got, "cut short") {
		t.Fatalf("cut archive: %s", got)
	}
	if got := describe(t, store, whole); got != "a.test/app:1;ok" {
		t.Errorf("whole archive: %s", got)
	}
}

func TestPauseImageDependsOnlyOnItsProgram(t *testing.T) {
	digestOf := func(program string) digest.Digest {
		_, _, manifest, err := assemblePause([]byte(program))
		if err != nil {
			t.Fatal(err)
		}
		return manifest.Digest
	}
	if first, again, other := digestOf("a"), digestOf("a"), digestOf("b"); first != again || first == other {
		t.Errorf("digests %s, %s and %s", first, again, other)
	}
}
