package images

import (
	"context"
	"errors"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
)

const expiryLabel = "containerd.io/gc.expire"

// ReleaseAbandoned frees what an earlier process was in the middle of, which
// would stay for a day, or for good if the clock is behind. Call it before any
// other work. The parts of an image from a supplier stay, to be resumed.
func (s *Store) ReleaseAbandoned(ctx context.Context) error {
	service := s.opts.Client.LeasesService()
	all, err := service.List(ctx)
	for _, lease := range all {
		if s.abandoned(ctx, lease) {
			err = errors.Join(err, service.Delete(ctx, lease))
		}
	}
	return err
}

func (s *Store) abandoned(ctx context.Context, lease leases.Lease) bool {
	// CRI takes a lease under a sandbox's id before it records the sandbox.
	if len(lease.Labels) == 0 && digest.SHA256.Validate(lease.ID) == nil {
		_, err := s.opts.Client.SandboxStore().Get(ctx, lease.ID)
		return errdefs.IsNotFound(err)
	}
	// containerd's client takes one like this for the length of a call.
	return len(lease.Labels) == 1 && lease.Labels[expiryLabel] != ""
}

// Collect removes the layers and blobs that containerd has stored but not recorded.
// It looks for those only after it has collected one of the same kind, so it is given one of each.
func (s *Store) Collect(ctx context.Context) error {
	service := s.opts.Client.LeasesService()
	lease, err := service.Create(ctx, leases.WithRandomID(), leases.WithExpiration(time.Hour))
	if err != nil {
		return err
	}
	leased := leases.WithLease(ctx, lease.ID)
	blob, err := s.opts.Client.ContentStore().Writer(leased, content.WithRef(lease.ID))
	if err == nil {
		err = blob.Close()
	}
	_, errLayer := s.opts.Client.SnapshotService(s.opts.Snapshotter).Prepare(leased, lease.ID, "")
	return errors.Join(err, errLayer, service.Delete(ctx, lease, leases.SynchronousDelete))
}
