package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/supply"
)

const (
	// keepPartial is how long the parts of an unfinished image wait for the rest.
	keepPartial = 24 * time.Hour
	// takingLabel, on a lease, names the image whose parts it keeps.
	takingLabel = "skerry.internal/taking"
	// dropAfter is the silence after which a download is begun again where it stopped.
	dropAfter = 30 * time.Second
	// maxFruitless is how many tries in a row may bring nothing.
	maxFruitless = 3
	maxNesting   = 4
	// callSize is how much of a blob one call to containerd carries.
	callSize = 256 << 10
)

var errOtherPlatform = errors.New("it has no image for " + platforms.Format(platforms.DefaultSpec()))

// take fetches and unpacks an image from a supplier, and has record name it.
func (s *Store) take(ctx context.Context, name reference.Named, from supply.Supplier, offer supply.Offer, record func(image) error) (image, error) {
	unlock, err := s.lockName(ctx, name)
	if err != nil {
		return image{}, err
	}
	defer unlock()
	lease, err := s.renewLease(ctx, name)
	if err != nil {
		return image{}, fmt.Errorf("taking a lease from containerd: %w", err)
	}
	leased := leases.WithLease(ctx, lease.ID)
	id, err := fetcher{s.opts.Client.ContentStore(), from, name}.image(leased, offer.Target)
	if err != nil && !errors.As(err, new(writeError)) {
		return image{}, err // the lease keeps what has arrived, also over a restart
	}
	// After this node's own failure, such as a full disk, the room is worth more.
	defer func() {
		if ctx.Err() != nil {
			return
		}
		if err := s.opts.Client.LeasesService().Delete(ctx, lease); err != nil {
			log.Debugf("Releasing a containerd lease: %v", err)
		}
	}()
	if err != nil {
		return image{}, err
	}
	img := image{name, offer.Target, id.String()}
	if err := s.unpack(leased, img); err != nil {
		return image{}, err
	}
	if err := s.noteOrigin(ctx, img.target, max(offer.Origin, supply.Copied)); err != nil {
		return image{}, err
	}
	if err := record(img); err != nil {
		return image{}, err
	}
	return img, nil
}

// renewLease returns a new lease with all that earlier tries at a name have
// brought, since containerd cannot extend one.
func (s *Store) renewLease(ctx context.Context, name reference.Named) (leases.Lease, error) {
	service := s.opts.Client.LeasesService()
	earlier, err := service.List(ctx, fmt.Sprintf("labels.%q==%q", takingLabel, name.String()))
	if err != nil {
		return leases.Lease{}, err
	}
	lease, err := service.Create(ctx, leases.WithRandomID(), leases.WithLabel(takingLabel, name.String()), leases.WithExpiration(keepPartial))
	if err != nil {
		return lease, err
	}
	for _, old := range earlier {
		resources, err := service.ListResources(ctx, old)
		for _, resource := range resources {
			err = errors.Join(err, service.AddResource(ctx, lease, resource))
		}
		if err == nil {
			err = service.Delete(ctx, old)
		}
		if err != nil && !errdefs.IsNotFound(err) { // it may just have expired
			return lease, err
		}
	}
	return lease, nil
}

// lockName keeps two pulls of one name from ending each other's lease.
func (s *Store) lockName(ctx context.Context, name reference.Named) (unlock func(), err error) {
	for done := make(chan struct{}); ; {
		other, taken := s.taking.LoadOrStore(name.String(), done)
		if !taken {
			return func() { s.taking.Delete(name.String()); close(done) }, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// fetcher copies one image from a supplier that it does not trust.
type fetcher struct {
	store content.Store
	from  supply.Supplier
	name  reference.Named
}

// image fetches what this machine needs of an image, and returns its id.
func (f fetcher) image(ctx context.Context, target ocispec.Descriptor) (id digest.Digest, err error) {
	parts, err := f.parts(ctx, target)
	if err != nil {
		return "", err
	}
	config, layers := parts[0], parts[1:]
	if err := f.document(ctx, config); err != nil {
		return "", err
	}
	if platform, err := ctrimages.ConfigPlatform(ctx, f.store, config); err != nil {
		return "", err
	} else if !platforms.Default().Match(platform) {
		return "", errOtherPlatform
	}
	for _, layer := range layers {
		if err := f.blob(ctx, layer); err != nil {
			return "", err
		}
	}
	return config.Digest, nil
}

// parts follows indexes to this machine's manifest, and returns its config and layers.
func (f fetcher) parts(ctx context.Context, desc ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	here := platforms.Default()
	children := ctrimages.LimitManifests(ctrimages.FilterPlatforms(ctrimages.ChildrenHandler(f.store), here), here, 1)
	for depth := range maxNesting {
		err := f.document(ctx, desc)
		var below []ocispec.Descriptor
		if err == nil {
			below, err = children(ctx, desc)
		}
		switch {
		// An index lists platforms that were left behind, too.
		case depth > 0 && errors.Is(err, supply.ErrNotFound), errdefs.IsNotFound(err):
			return nil, errOtherPlatform
		case err != nil:
			return nil, err
		case len(below) == 0:
			return nil, fmt.Errorf("%.80q is not a kind of image", desc.MediaType)
		case ctrimages.IsManifestType(desc.MediaType):
			return below, nil
		}
		desc = below[0]
	}
	return nil, fmt.Errorf("its indexes are nested more than %d deep", maxNesting-1)
}

// document fetches a blob that will be read into memory.
func (f fetcher) document(ctx context.Context, desc ocispec.Descriptor) error {
	if desc.Size > maxIndexSize {
		return fmt.Errorf("its manifest or config is larger than %d MiB", maxIndexSize>>20)
	}
	if err := f.blob(ctx, desc); err != nil {
		return err
	}
	// A blob that was here already has not been measured.
	info, err := f.store.Info(ctx, desc.Digest)
	if err == nil && info.Size != desc.Size {
		err = fmt.Errorf("the size given for %s is wrong", desc.Digest)
	}
	return err
}

func (f fetcher) blob(ctx context.Context, desc ocispec.Descriptor) error {
	if desc.Digest.Validate() != nil || desc.Size <= 0 {
		return errors.New("it names a part with no valid digest or size")
	}
	// A name of its own keeps a supplier's bytes out of a registry's download.
	ref := fmt.Sprintf("supplied-%s-%d", desc.Digest, desc.Size)
	w, err := content.OpenWriter(ctx, f.store, content.WithRef(ref), content.WithDescriptor(desc))
	if errdefs.IsAlreadyExists(err) {
		return nil
	} else if err != nil {
		return writeError{err}
	}
	defer w.Close()
	if err := f.fill(ctx, w, desc); err != nil {
		return err
	}
	if err = w.Commit(ctx, desc.Size, desc.Digest); errdefs.IsFailedPrecondition(err) {
		_ = w.Close()
		_ = f.store.Abort(ctx, ref) // it may be gone already
		return fmt.Errorf("what it sent does not match the digest %s", desc.Digest)
	} else if err != nil && !errdefs.IsAlreadyExists(err) {
		return writeError{err}
	}
	return nil
}

// fill writes what w lacks of a blob, and goes on after each drop.
func (f fetcher) fill(ctx context.Context, w content.Writer, desc ocispec.Descriptor) error {
	status, err := w.Status()
	if err != nil {
		return err
	}
	for offset, fruitless := status.Offset, 0; offset < desc.Size; {
		n, err := f.copy(ctx, w, desc, offset)
		offset += n
		switch {
		case err == nil:
			return nil
		case errors.Is(err, supply.ErrNotFound), errors.As(err, new(writeError)):
			return fmt.Errorf("%s: %w", desc.Digest, err)
		case n > 0:
			fruitless = 0
		case !errors.Is(err, supply.ErrBusy):
			fruitless++
		}
		if fruitless == maxFruitless || !supervise.Sleep(ctx, time.Second<<fruitless) {
			return fmt.Errorf("the download of %s stopped at %d of %d bytes: %w", desc.Digest, offset, desc.Size, err)
		}
	}
	return nil
}

func (f fetcher) copy(ctx context.Context, to io.Writer, desc ocispec.Descriptor, offset int64) (int64, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(dropAfter, func() { cancel(fmt.Errorf("no data for %s", dropAfter)) })
	defer watchdog.Stop()
	body, err := f.from.Open(ctx, f.name, desc.Digest, offset)
	if err != nil {
		return 0, err
	}
	defer body.Close()
	n, err := io.CopyBuffer(watchedWriter{to, watchdog}, io.LimitReader(body, desc.Size-offset), make([]byte, callSize))
	if err == nil && offset+n < desc.Size {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

type watchedWriter struct {
	to       io.Writer
	watchdog *time.Timer
}

// writeError is this node's failure, which asking again does not cure.
type writeError struct{ error }

func (w watchedWriter) Write(p []byte) (int, error) {
	w.watchdog.Stop()
	defer w.watchdog.Reset(dropAfter)
	n, err := w.to.Write(p)
	if err != nil {
		return n, writeError{err}
	}
	return n, nil
}
