package images

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/core/remotes"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/airgap/registries"
)

// Has reports whether an image, by name or id, is on this node.
func (s *Store) Has(ctx context.Context, image string) bool {
	status, err := s.opts.CRI.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image}})
	return err == nil && status.Image != nil
}

// Unreachable reports whether no source of an image gives a verdict on it
// within wait. A refusal is a verdict; a failing gateway is not.
func (s *Store) Unreachable(ctx context.Context, ref string, auth *runtimeapi.AuthConfig, wait time.Duration) bool {
	name, login, err := parsePull(ref, auth)
	return err == nil && s.unreachable(ctx, name, login, wait)
}

func (s *Store) unreachable(ctx context.Context, name reference.Named, login registries.Login, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var answered atomic.Bool
	var wg sync.WaitGroup
	for _, source := range s.opts.Registries.Sources(name, login) {
		wg.Go(func() {
			_, _, err := source.Resolver.Resolve(ctx, name.String())
			if judge(ctx, err, false) != noAnswer {
				answered.Store(true)
				cancel()
			}
		})
	}
	wg.Wait()
	return !answered.Load()
}

// verdict is what a registry said of a name, from the weakest up.
type verdict int

const (
	noAnswer verdict = iota
	// unknownImage includes turning a stranger away, which is how many registries say it.
	unknownImage
	// final is a digest, or a refusal of credentials.
	final
)

// judge takes the outcome of resolving a name.
func judge(ctx context.Context, err error, withCredentials bool) verdict {
	var status remoteerrors.ErrUnexpectedStatus
	var network *net.OpError
	switch {
	case err == nil:
		return final
	case withCredentials && errors.As(err, &network) && network.Op == "remote error":
		return final // a TLS alert, which is how a client certificate is refused
	case errors.As(err, &status) && status.StatusCode >= http.StatusInternalServerError, errors.As(err, new(net.Error)), ctx.Err() != nil:
		return noAnswer
	case withCredentials && !errdefs.IsNotFound(err):
		return final
	}
	return unknownImage
}

// witness notes the verdict of the resolver that a pull uses.
type witness struct {
	remotes.Resolver
	private bool
	said    verdict
}

func (w *witness) Resolve(ctx context.Context, ref string) (string, ocispec.Descriptor, error) {
	name, desc, err := w.Resolver.Resolve(ctx, ref)
	w.said = judge(ctx, err, w.private)
	return name, desc, err
}
