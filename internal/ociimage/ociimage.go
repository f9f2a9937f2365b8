// Package ociimage builds small container images from files, with no registry
// and no container engine. The same input gives the same digest.
package ociimage

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Spec describes an image of one layer for this machine's architecture.
type Spec struct {
	// Files maps paths in the image to entries. Parent folders are implied.
	Files      map[string]File
	Entrypoint []string
	Cmd        []string
	Env        []string
	User       string
}

// File is a regular file, a symlink if Link is set, or a folder if Mode says so.
type File struct {
	Data []byte
	Link string
	// Mode defaults to 0755.
	Mode fs.FileMode
}

// Image builds the image.
func (s Spec) Image() (v1.Image, error) {
	files, err := s.Tar()
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(files)), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Entrypoint: s.Entrypoint, Cmd: s.Cmd, Env: s.Env, User: s.User},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// WriteArchive builds the image and saves it under a tag, as `docker save` would.
func (s Spec) WriteArchive(file, tag string) error {
	ref, err := name.NewTag(tag)
	if err != nil {
		return err
	}
	image, err := s.Image()
	if err != nil {
		return err
	}
	return tarball.WriteToFile(file, ref, image)
}

// Tar returns the files as an uncompressed layer.
func (s Spec) Tar() ([]byte, error) {
	entries := map[string]File{}
	for file, entry := range s.Files {
		file = path.Clean("/" + file)
		entries[file] = entry
		for dir := path.Dir(file); dir != "/"; dir = path.Dir(dir) {
			if _, ok := entries[dir]; !ok {
				entries[dir] = File{Mode: fs.ModeDir}
			}
		}
	}
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, file := range slices.Sorted(maps.Keys(entries)) {
		entry := entries[file]
		if err := w.WriteHeader(entry.header(file[1:])); err != nil {
			return nil, fmt.Errorf("add %s: %w", file, err)
		}
		if _, err := w.Write(entry.Data); err != nil {
			return nil, fmt.Errorf("add %s: %w", file, err)
		}
	}
	err := w.Close()
	return buf.Bytes(), err
}

func (f File) header(file string) *tar.Header {
	h := &tar.Header{Name: file, Mode: int64(f.Mode.Perm())}
	if h.Mode == 0 {
		h.Mode = 0o755
	}
	if f.Mode&fs.ModeSticky != 0 {
		h.Mode |= 0o1000
	}
	if f.Mode&fs.ModeSetuid != 0 {
		h.Mode |= 0o4000
	}
	switch {
	case f.Link != "":
		h.Typeflag, h.Linkname = tar.TypeSymlink, f.Link
	case f.Mode.IsDir():
		h.Typeflag, h.Name = tar.TypeDir, file+"/"
	default:
		h.Typeflag, h.Size = tar.TypeReg, int64(len(f.Data))
	}
	return h
}
