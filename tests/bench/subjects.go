package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"skerry/tests/harness"
)

func skerry(binary string) subject {
	return subject{
		name:       "skerry",
		kubeconfig: harness.Kubeconfig,
		programs:   []string{binary},
		install:    func(_ context.Context, h *host) error { return h.addWebImage(harness.ImagesDir) },
		start:      func(_ context.Context, h *host) error { return h.launch(binary, "server") },
	}
}

// k3s runs its add-ons only if their images are in an archive beside the binary.
func k3s(binary string) subject {
	const images = "/var/lib/rancher/k3s/agent/images"
	addOns, _ := filepath.Glob(filepath.Join(filepath.Dir(binary), "k3s-airgap-images*")) // a bad pattern matches nothing
	return subject{
		name:       "k3s",
		kubeconfig: "/etc/rancher/k3s/k3s.yaml",
		programs:   append([]string{binary, payload()}, addOns...),
		install: func(_ context.Context, h *host) error {
			err := errors.Join(h.addWebImage(images), h.addPauseImage(images))
			for _, archive := range addOns {
				err = errors.Join(err, os.Symlink(archive, h.Path(images+"/"+filepath.Base(archive))))
			}
			return err
		},
		start: func(_ context.Context, h *host) error {
			return h.launch(binary, "server", "--pause-image="+pauseImage)
		},
	}
}
