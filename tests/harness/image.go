package harness

import (
	"bytes"
	"os"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"skerry/internal/ociimage"
)

// The workload's two images. A server in one reports the tag as its version.
const (
	Image   = "images.test/workload:v1"
	ImageV2 = "images.test/workload:v2"
)

// ImagesDir is where a node looks for image archives.
const ImagesDir = "/var/lib/skerry/agent/images"

// WorkloadSpec describes an image of tests/workload that reports a version.
func WorkloadSpec(version string) (ociimage.Spec, error) {
	return WorkloadSpecOf(WorkloadBinary(), version)
}

// WorkloadSpecOf is WorkloadSpec for another build of the program.
func WorkloadSpecOf(binary, version string) (ociimage.Spec, error) {
	program, err := os.ReadFile(binary)
	return ociimage.Spec{
		Files:      map[string]ociimage.File{"/workload": {Data: program}},
		Entrypoint: []string{"/workload"},
		Cmd:        []string{"serve"},
		Env:        []string{"WORKLOAD_VERSION=" + version},
	}, err
}

// AddWorkloadImages gives the host an archive of Image and ImageV2, unless it
// has one.
func (h *Host) AddWorkloadImages(t testing.TB) {
	t.Helper()
	const file = ImagesDir + "/workload.tar"
	if h.Exists(file) {
		return
	}
	archive, err := workloadArchive()
	Must(t, err)
	h.WriteFile(t, file, archive, 0o644)
}

var workloadArchive = sync.OnceValues(func() (string, error) {
	images := map[name.Tag]v1.Image{}
	for _, ref := range []string{Image, ImageV2} {
		tag, err := name.NewTag(ref)
		if err != nil {
			return "", err
		}
		spec, err := WorkloadSpec(tag.TagStr())
		if err != nil {
			return "", err
		}
		if images[tag], err = spec.Image(); err != nil {
			return "", err
		}
	}
	var archive bytes.Buffer
	err := tarball.MultiWrite(images, &archive)
	return archive.String(), err
})
