// Package images puts container images into containerd: from depots, registries
// and other nodes, from archives in a watched folder, and the pause image from
// its program.
package images

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/diff"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/airgap/registries"
	"skerry/internal/log"
)

// The labels by which containerd's CRI service knows its images.
const (
	managedLabel, managedValue = "io.cri-containerd.image", "managed"
	pinnedLabel, pinnedValue   = "io.cri-containerd.pinned", "pinned"
)

// Options says which containerd to fill, and from where.
type Options struct {
	// Client must have k8s.io as its default namespace.
	Client *client.Client
	// CRI is the image service of the same containerd.
	CRI runtimeapi.ImageServiceClient
	// Snapshotter is the one that CRI runs containers on.
	Snapshotter string
	// Registries may be nil.
	Registries *registries.Config
	// Depots come before registries. When several have news of a tag, the first counts.
	Depots []Depot
	// Nodes, which may be nil, picks those to ask for an image, and those to ask after them.
	Nodes func(reference.Named) (likely, others []Node)
	// SharePrivate offers other nodes the images that were pulled with credentials, too.
	SharePrivate bool
}

// Store is a node's images. Its methods may be called concurrently.
type Store struct {
	opts    Options
	records sync.Mutex // held from reading a reference's labels to writing them
	taking  sync.Map   // of name to a channel that closes when it has been taken from a supplier
}

// New returns a Store.
func New(opts Options) *Store {
	if opts.Registries == nil {
		opts.Registries = &registries.Config{}
	}
	if opts.Nodes == nil {
		opts.Nodes = func(reference.Named) (_, _ []Node) { return nil, nil }
	}
	return &Store{opts: opts}
}

// image is content in containerd and the name that it is to have.
type image struct {
	name   reference.Named
	target ocispec.Descriptor
	id     string // the digest of its config
}

// references returns the names that CRI gives an image: its id, its repository
// with its digest, and its tag if it has one.
func (i image) references() []string {
	refs := []string{i.id, i.name.Name() + "@" + i.target.Digest.String()}
	if name := i.name.String(); name != refs[1] {
		refs = append(refs, name)
	}
	return refs
}

// syncedUnpack makes layers durable before containerd records them as
// unpacked. Otherwise a power cut leaves images with empty files.
func syncedUnpack() client.UnpackOpt { return client.WithUnpackApplyOpts(diff.WithSyncFs(true)) }

// withLease keeps containerd's collector off what work writes until it returns.
func (s *Store) withLease(ctx context.Context, work func(context.Context) error) error {
	leased, release, err := s.opts.Client.WithLease(ctx)
	if err != nil {
		return fmt.Errorf("taking a lease from containerd: %w", err)
	}
	defer func() {
		// Release it after a cancellation too, or the leftovers stay for a day.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if err := release(ctx); err != nil {
			log.Debugf("Releasing a containerd lease: %v", err)
		}
	}()
	return work(leased)
}

// register makes an image known to CRI under all its references, and adds
// labels to those they have. It writes only what differs.
func (s *Store) register(ctx context.Context, img image, labels map[string]string) error {
	for _, ref := range img.references() {
		record := ctrimages.Image{Name: ref, Target: img.target, Labels: map[string]string{managedLabel: managedValue}}
		for key, value := range labels {
			record.Labels[key] = value
		}
		if err := s.put(ctx, record); err != nil {
			return fmt.Errorf("recording %s: %w", ref, err)
		}
	}
	return s.awaitCRI(ctx, img, labels[pinnedLabel] != "")
}

func (s *Store) put(ctx context.Context, record ctrimages.Image) error {
	s.records.Lock()
	defer s.records.Unlock()
	service := s.opts.Client.ImageService()
	old, err := service.Get(ctx, record.Name)
	if errdefs.IsNotFound(err) {
		if _, err = service.Create(ctx, record); !errdefs.IsAlreadyExists(err) {
			return err
		}
	} else if err != nil {
		return err
	}
	var fields []string
	if old.Target.Digest != record.Target.Digest {
		fields = append(fields, "target")
	}
	for key, value := range record.Labels {
		if old.Labels[key] != value {
			fields = append(fields, "labels."+key)
		}
	}
	if len(fields) == 0 {
		return nil
	}
	_, err = service.Update(ctx, record, fields...)
	return err
}

// awaitCRI waits for CRI, which learns of images from events, to catch up.
func (s *Store) awaitCRI(ctx context.Context, img image, pinned bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request := &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: img.name.String()}}
	for delay := 2 * time.Millisecond; ; delay = min(2*delay, 200*time.Millisecond) {
		status, err := s.opts.CRI.ImageStatus(ctx, request)
		if known := status.GetImage(); known.GetId() == img.id && (known.GetPinned() || !pinned) {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for the container runtime to list %s: %w", img.name, errors.Join(ctx.Err(), err))
		case <-time.After(delay):
		}
	}
}

// find returns the image of that name if it is ready to run, else an error for
// which errdefs.IsNotFound holds.
func (s *Store) find(ctx context.Context, name reference.Named) (image, error) {
	found, err := s.opts.Client.GetImage(ctx, name.String())
	if err != nil {
		return image{}, err
	}
	if unpacked, err := found.IsUnpacked(ctx, s.opts.Snapshotter); err != nil {
		return image{}, err
	} else if !unpacked {
		return image{}, fmt.Errorf("layers of %s: %w", name, errdefs.ErrNotFound)
	}
	config, err := found.Config(ctx)
	return image{name, found.Target(), config.Digest.String()}, err
}
