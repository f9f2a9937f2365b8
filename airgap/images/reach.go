package images

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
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
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var answered atomic.Bool
	var wg sync.WaitGroup
	for _, source := range s.opts.Registries.Sources(name, login) {
		wg.Go(func() {
			_, _, err := source.Resolver.Resolve(ctx, name.String())
			var status remoteerrors.ErrUnexpectedStatus
			failing := errors.As(err, &status) && status.StatusCode >= http.StatusInternalServerError
			if err == nil || !failing && !errors.As(err, new(net.Error)) && ctx.Err() == nil {
				answered.Store(true)
				cancel()
			}
		})
	}
	wg.Wait()
	return !answered.Load()
}
