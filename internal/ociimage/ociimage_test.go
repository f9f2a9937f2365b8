package ociimage

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func TestArchiveReadsBack(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	spec := Spec{Entrypoint: []string{"/bin/app"}, Files: map[string]File{
		"/bin/app": {Data: []byte("code")},
		"bin/sh":   {Link: "app"},
		"/tmp":     {Mode: fs.ModeDir | fs.ModeSticky | 0o777},
	}}
	file := filepath.Join(t.TempDir(), "image.tar")
	must(spec.WriteArchive(file, "example.test/app:1"))
	image, err := tarball.ImageFromPath(file, nil)
	must(err)
	must(validate.Image(image))
	config, err := image.ConfigFile()
	must(err)
	if !slices.Equal(config.Config.Entrypoint, spec.Entrypoint) {
		t.Errorf("the entry point is %v", config.Config.Entrypoint)
	}

	layers, err := image.Layers()
	must(err)
	layer, err := layers[0].Uncompressed()
	must(err)
	defer func() { _ = layer.Close() }()
	var got []string
	for r := tar.NewReader(layer); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(err)
		got = append(got, fmt.Sprintf("%s %o %d %s", h.Name, h.Mode, h.Size, h.Linkname))
	}
	if want := []string{"bin/ 755 0 ", "bin/app 755 4 ", "bin/sh 755 0 app", "tmp/ 1777 0 "}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
