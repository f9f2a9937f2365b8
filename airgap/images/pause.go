package images

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// PauseImage is the name of the sandbox image that EnsurePause makes.
const PauseImage = "skerry.internal/pause:1"

// EnsurePause makes PauseImage from the static program at the path binary. It
// writes nothing if that image is there.
func (s *Store) EnsurePause(ctx context.Context, binary string) error {
	if err := s.ensurePause(ctx, binary); err != nil {
		return fmt.Errorf("making the pause image: %w", err)
	}
	return nil
}

func (s *Store) ensurePause(ctx context.Context, binary string) error {
	program, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	name, err := reference.ParseDockerRef(PauseImage)
	if err != nil {
		return err
	}
	layer, config, manifest, err := assemblePause(program)
	if err != nil {
		return err
	}
	img, stamp := image{name, manifest.Descriptor, config.Digest.String()}, manifest.Digest.String()
	held, err := s.holds(ctx, pauseHolder, stamp)
	if err != nil {
		return err
	}
	// An archive exported under another release may have moved the tag.
	if current, err := s.find(ctx, name); held && err == nil && current.id == img.id {
		return s.awaitCRI(ctx, img, true)
	}
	return s.withLease(ctx, func(ctx context.Context) error {
		store := freshWrites{s.opts.Client.ContentStore()}
		for _, b := range []blob{layer, config, manifest} {
			if err := content.WriteBlob(ctx, store, "pause-"+b.Digest.String(), bytes.NewReader(b.data), b.Descriptor); err != nil {
				return err
			}
		}
		if err := s.unpack(ctx, img); err != nil {
			return err
		}
		return s.hold(ctx, pauseHolder, stamp, []image{img})
	})
}

type blob struct {
	ocispec.Descriptor
	data []byte
}

func newBlob(mediaType string, data []byte) blob {
	return blob{ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}, data}
}

// assemblePause uses no clock, so one program always gives one image.
func assemblePause(program []byte) (layer, config, manifest blob, err error) {
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	headerErr := w.WriteHeader(&tar.Header{Name: "pause", Mode: 0o755, Size: int64(len(program))})
	_, writeErr := w.Write(program)
	closeErr := w.Close()
	layer = newBlob(ocispec.MediaTypeImageLayer, files.Bytes())

	data, configErr := json.Marshal(ocispec.Image{
		Platform: platforms.DefaultSpec(),
		Config:   ocispec.ImageConfig{Entrypoint: []string{"/pause"}, User: "65535:65535"},
		RootFS:   ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}},
	})
	config = newBlob(ocispec.MediaTypeImageConfig, data)

	data, manifestErr := json.Marshal(ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageManifest,
		Config:    config.Descriptor,
		Layers:    []ocispec.Descriptor{layer.Descriptor},
	})
	manifest = newBlob(ocispec.MediaTypeImageManifest, data)
	return layer, config, manifest, errors.Join(headerErr, writeErr, closeErr, configErr, manifestErr)
}
