package images

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/airgap/registries"
)

const concurrentDownloads = 3

// Pull does the work of CRI's PullImage, following registries.yaml. auth may be
// nil. When it returns, CRI knows the image.
func (s *Store) Pull(ctx context.Context, ref string, auth *runtimeapi.AuthConfig) (imageID string, err error) {
	name, login, err := parsePull(ref, auth)
	if err != nil {
		return "", err
	}
	img, err := s.pull(ctx, name, login)
	return img.id, err
}

func parsePull(ref string, auth *runtimeapi.AuthConfig) (name reference.Named, login registries.Login, err error) {
	if name, err = reference.ParseDockerRef(ref); err != nil {
		return nil, login, fmt.Errorf("%q is not an image name: %w", ref, err)
	}
	if login, err = registries.NewLogin(auth.GetUsername(), auth.GetPassword(), auth.GetAuth(), auth.GetIdentityToken()); err != nil {
		return nil, login, fmt.Errorf("pull secret for %s: %w", name, err)
	}
	return name, login, nil
}

func (s *Store) pull(ctx context.Context, name reference.Named, login registries.Login) (img image, err error) {
	if img, err = s.pullFromDepot(ctx, name, false); !errors.Is(err, errNotListed) {
		return img, err
	}
	// One lease for all sources lets the next go on where the last broke off.
	err = s.withLease(ctx, func(ctx context.Context) error {
		var failures []error
		for _, source := range s.opts.Registries.Sources(name, login) {
			if img, err = s.pullFrom(ctx, source, name); err == nil {
				return s.register(ctx, img, nil)
			}
			failures = append(failures, source.Explain(err))
			if ctx.Err() != nil {
				break
			}
		}
		return fmt.Errorf("pulling %s: %w", name, errors.Join(failures...))
	})
	if err != nil {
		return image{}, err
	}
	return img, nil
}

func (s *Store) pullFrom(ctx context.Context, source registries.Source, name reference.Named) (image, error) {
	// containerd's client replaces all labels, which would unpin the image.
	old, err := s.opts.Client.ImageService().Get(ctx, name.String())
	if err != nil && !errdefs.IsNotFound(err) {
		return image{}, err
	}
	pulled, err := s.opts.Client.Pull(ctx, name.String(),
		client.WithResolver(source.Resolver),
		client.WithMaxConcurrentDownloads(concurrentDownloads),
		client.WithPullLabels(old.Labels),
		client.WithPullLabel(managedLabel, managedValue),
		client.WithPullSnapshotter(s.opts.Snapshotter),
		client.WithPullUnpack,
		client.WithUnpackOpts([]client.UnpackOpt{syncedUnpack()}),
	)
	if err != nil {
		return image{}, err
	}
	config, err := pulled.Config(ctx)
	return image{name, pulled.Target(), config.Digest.String()}, err
}
