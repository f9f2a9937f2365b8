package images

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/labels"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/supply"
)

// originLabel is on an image's first blob, so that it holds under any name.
const originLabel = "skerry.internal/origin"

// noteOrigin records how an image came. Content that has also come a more open way is no secret.
func (s *Store) noteOrigin(ctx context.Context, target ocispec.Descriptor, origin supply.Origin) error {
	store := s.opts.Client.ContentStore()
	info, err := store.Info(ctx, target.Digest)
	if err != nil {
		return err
	}
	if noted, ok := parseOrigin(info.Labels[originLabel]); ok && noted <= origin {
		return nil
	}
	info.Labels = map[string]string{originLabel: strconv.Itoa(int(origin))}
	_, err = store.Update(ctx, info, "labels."+originLabel)
	return err
}

func parseOrigin(label string) (supply.Origin, bool) {
	number, err := strconv.Atoi(label)
	origin := supply.Origin(number)
	return origin, err == nil && origin >= supply.Imported && origin <= supply.Private
}

// originOf takes for private whatever was downloaded in a way that it does not know.
func originOf(record ctrimages.Image, blobLabels map[string]string) supply.Origin {
	for key, value := range record.Labels {
		if c := parseClaim(value); strings.HasPrefix(key, filePrefix) && c.Stamp != "" && c.Target == record.Target.Digest {
			return supply.Imported
		}
	}
	if origin, ok := parseOrigin(blobLabels[originLabel]); ok {
		return origin
	}
	for key := range blobLabels {
		if key == originLabel || strings.HasPrefix(key, labels.LabelDistributionSource) {
			return supply.Private
		}
	}
	return supply.Imported // by ctr
}

type sharedImage struct {
	supply.Shared
	target ocispec.Descriptor
}

// shared lists the images that match containerd's filters and that other nodes may have.
func (s *Store) shared(ctx context.Context, filters ...string) (found []sharedImage, err error) {
	records, err := s.opts.Client.ImageService().List(ctx, filters...)
	if err != nil {
		return nil, fmt.Errorf("listing images: %w", err)
	}
	for _, record := range records {
		name, err := reference.ParseNamed(record.Name)
		if err != nil {
			continue // an id
		}
		info, err := s.opts.Client.ContentStore().Info(ctx, record.Target.Digest)
		if errdefs.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if origin := originOf(record, info.Labels); origin != supply.Private || s.opts.SharePrivate {
			found = append(found, sharedImage{supply.Shared{Name: name, Origin: origin}, record.Target})
		}
	}
	return found, nil
}

// Offer implements supply.Supplier.
func (s *Store) Offer(ctx context.Context, name reference.Named) (supply.Offer, error) {
	filter := fmt.Sprintf("name==%q", name)
	if pinned, byDigest := name.(reference.Digested); byDigest {
		filter = fmt.Sprintf("target.digest==%q", pinned.Digest())
	}
	found, err := s.shared(ctx, filter)
	if err != nil {
		return supply.Offer{}, err
	}
	for _, img := range found {
		if img.Name.Name() == name.Name() {
			img.target.Annotations = nil
			return supply.Offer{Target: img.target, Origin: img.Origin}, nil
		}
	}
	return supply.Offer{}, supply.ErrNotFound
}

// Open implements supply.Supplier. Knowing a blob's digest is not enough to get it.
func (s *Store) Open(ctx context.Context, name reference.Named, blob digest.Digest, offset int64) (io.ReadCloser, error) {
	offer, err := s.Offer(ctx, name)
	if err != nil {
		return nil, err
	}
	store := s.opts.Client.ContentStore()
	if !isPart(ctx, store, offer.Target, blob) {
		return nil, supply.ErrNotFound
	}
	at, err := store.ReaderAt(ctx, ocispec.Descriptor{Digest: blob})
	if errdefs.IsNotFound(err) {
		return nil, supply.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{bufio.NewReaderSize(io.NewSectionReader(at, offset, max(at.Size()-offset, 0)), callSize), at}, nil
}

func isPart(ctx context.Context, store content.Provider, target ocispec.Descriptor, blob digest.Digest) bool {
	for desc := range reachable(ctx, store, target) {
		if desc.Digest == blob {
			return true
		}
	}
	return false
}

// Summarize calls tell with a summary of what this node shares, now and after
// each change, until ctx ends.
func (s *Store) Summarize(ctx context.Context, tell func(supply.Summary)) {
	changed := supervise.NewTrigger()
	go func() {
		for ctx.Err() == nil {
			s.onImageEvents(ctx, changed.Fire)
			supervise.Sleep(ctx, 5*time.Second)
		}
	}()
	_ = supervise.Reconcile(ctx, changed, time.Hour, func(error) {}, func(ctx context.Context) error { // it ends only with ctx
		supervise.Sleep(ctx, settleTime) // one image is several events
		found, err := s.shared(ctx)
		if err != nil {
			return err
		}
		var all []supply.Shared
		for _, img := range found {
			// Every image can be asked for by digest.
			byDigest, _ := reference.WithDigest(reference.TrimNamed(img.Name), img.target.Digest) // containerd has checked it
			all = append(all, img.Shared, supply.Shared{Name: byDigest, Origin: img.Origin})
		}
		tell(supply.Summarize(all))
		return nil
	})
}

func (s *Store) onImageEvents(ctx context.Context, fire func()) {
	events, failed := s.opts.Client.Subscribe(ctx, `topic~="^/images/"`)
	for {
		fire()
		select {
		case <-events:
		case err := <-failed:
			log.Debugf("Following containerd's images: %v", err)
			return
		}
	}
}
