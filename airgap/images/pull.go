package images

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/airgap/registries"
	"skerry/internal/supervise"
	"skerry/internal/supply"
)

const (
	concurrentDownloads = 3
	// Other nodes are asked when no registry has sent a byte in the sum of these.
	probeAfter, probeWait = time.Second, 4 * time.Second
)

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

// pull goes by whose word on a name counts most: the operator's depots, then
// the registries, then other nodes.
func (s *Store) pull(ctx context.Context, name reference.Named, login registries.Login) (image, error) {
	img, err := s.pullFromDepot(ctx, name, false)
	var unlisted notListed
	if !errors.As(err, &unlisted) {
		return img, err
	}
	img, said, err := s.pullUnlessSilent(ctx, name, login)
	if err == nil {
		return img, nil
	}
	if said != final && ctx.Err() == nil {
		worst := supply.Private
		if said == unknownImage {
			worst = supply.Copied // the registry's word of today outranks what it told another node
		}
		var nodesErr error
		if img, nodesErr = s.pullFromNodes(ctx, name, worst); nodesErr == nil {
			return img, nil
		}
		err = errors.Join(err, nodesErr)
	}
	return image{}, fmt.Errorf("pulling %s: %w", name, errors.Join(err, unlisted.remarks))
}

// pullUnlessSilent pulls from the registries. In an air gap they take minutes
// to time out, so while none has made a sound, it tries other nodes meanwhile.
func (s *Store) pullUnlessSilent(ctx context.Context, name reference.Named, login registries.Login) (image, verdict, error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	silence, endSilence := context.WithCancel(ctx)
	listening := func(ctx context.Context) context.Context {
		return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotFirstResponseByte: endSilence})
	}
	fromNode := make(chan image, 1)
	go func() {
		defer close(fromNode)
		// The pull may be stuck at the first of several sources, so all are tried.
		if !supervise.Sleep(silence, probeAfter) || !s.unreachable(listening(silence), name, login, probeWait) || silence.Err() != nil {
			return
		}
		if img, err := s.pullFromNodes(silence, name, supply.Private); err == nil && silence.Err() == nil {
			fromNode <- img
			abandon()
		}
	}()
	img, said, err := s.pullFromRegistries(listening(ctx), name, login)
	endSilence()
	if shared, ok := <-fromNode; ok && err != nil {
		return shared, noAnswer, nil
	}
	return img, said, err
}

// pullFromRegistries also returns the strongest verdict of those that failed.
func (s *Store) pullFromRegistries(ctx context.Context, name reference.Named, login registries.Login) (img image, said verdict, err error) {
	// One lease for all sources lets the next go on where the last broke off.
	err = s.withLease(ctx, func(ctx context.Context) error {
		var failures []error
		for _, source := range s.opts.Registries.Sources(name, login) {
			witness := &witness{Resolver: source.Resolver, private: source.Private}
			source.Resolver = witness
			if img, err = s.pullFrom(ctx, source, name); err == nil {
				said = final
				origin := supply.Public
				if source.Private {
					origin = supply.Private
				}
				return errors.Join(s.noteOrigin(ctx, img.target, origin), s.register(ctx, img, nil))
			}
			said, failures = max(said, witness.said), append(failures, source.Explain(err))
			if ctx.Err() != nil {
				break
			}
		}
		return errors.Join(failures...)
	})
	return img, said, err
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
