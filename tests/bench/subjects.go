package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"skerry/tests/harness"
)

// A subject is one Kubernetes distribution under test.
type subject struct {
	name       string
	kubeconfig string
	// programs are the machine's files and folders that it runs from.
	programs []string
	// from returns the same subject, run from copies of its programs.
	from func(programs []string) subject
	// install leaves the host as it would be just before the first start.
	install func(context.Context, *host) error
	// start returns once every process is launched.
	start func(context.Context, *host) error
}

// withCopy gives f the subject with programs whose pages no other host shares,
// which would lower its total PSS.
func withCopy(ctx context.Context, s subject, f func(subject) error) (err error) {
	dir, err := os.MkdirTemp("/var/tmp", "skerry-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	var copies []string
	for _, program := range s.programs {
		copies = append(copies, filepath.Join(dir, filepath.Base(program)))
	}
	if out, err := exec.CommandContext(ctx, "cp", slices.Concat([]string{"-RH"}, s.programs, []string{dir})...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return f(s.from(copies))
}

func skerry(binary string, flags ...string) subject {
	return subject{
		name:       "skerry",
		kubeconfig: harness.Kubeconfig,
		programs:   []string{binary},
		from:       func(programs []string) subject { return skerry(programs[0], flags...) },
		install:    func(_ context.Context, h *host) error { return h.addWebImage(harness.ImagesDir) },
		start: func(_ context.Context, h *host) error {
			return h.launch(binary, append([]string{"server"}, flags...)...)
		},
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
		from:       func(programs []string) subject { return k3s(programs[0]) },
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
