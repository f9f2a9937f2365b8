package images

import (
	"context"
	"errors"
	"fmt"
	"slices"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/log"
	"skerry/internal/supply"
)

// seenPrefix, with a depot's name, is the label that has the digest which that
// depot last gave for a reference. Among depots and archives, a tag follows the
// one that changed last, and no clock could tell which that is.
const seenPrefix = "skerry.internal/seen-in-"

// Depot is a place where the operator's bundles are.
type Depot struct {
	supply.Supplier
	// Name is one word.
	Name string
	// Remote has its images pinned, since it may be out of reach when they are next needed.
	Remote bool
}

// listing is what a depot says of a name.
type listing struct {
	Depot
	target ocispec.Descriptor
}

func (l listing) isNews(to ctrimages.Image) bool {
	return to.Labels[seenPrefix+l.Name] != l.target.Digest.String()
}

// listings returns what the depots have under a name: first what is news to
// this node, then what it has, then the rest. silent tells which could not be asked.
func (s *Store) listings(ctx context.Context, name reference.Named, have ctrimages.Image) (found []listing, silent error) {
	for _, depot := range s.opts.Depots {
		offer, err := depot.Offer(ctx, name)
		if err != nil && !errors.Is(err, supply.ErrNotFound) {
			silent = errors.Join(silent, fmt.Errorf("the %s depot: %w", depot.Name, err))
			// Its last word stands.
			if offer.Target = have.Target; have.Name != "" && !(listing{depot, have.Target}).isNews(have) {
				err = nil
			}
		}
		if err == nil {
			found = append(found, listing{depot, offer.Target})
		}
	}
	rank := func(l listing) int {
		return slices.Index([]bool{l.isNews(have), l.target.Digest == have.Target.Digest, true}, true)
	}
	slices.SortStableFunc(found, func(a, b listing) int { return rank(a) - rank(b) })
	return found, silent
}

// PullFromDepot is Pull for an image that a bundle has brought.
func (s *Store) PullFromDepot(ctx context.Context, ref string) (imageID string, err error) {
	name, _, err := parsePull(ref, nil)
	if err != nil {
		return "", err
	}
	img, err := s.pullFromDepot(ctx, name, false)
	return img.id, err
}

// Refresh makes an image that is here follow a bundle that has replaced it.
// With orFetch it also takes from a depot an image that is not here.
func (s *Store) Refresh(ctx context.Context, ref string, orFetch bool) error {
	name, _, err := parsePull(ref, nil)
	if err != nil || !orFetch && !s.Has(ctx, ref) {
		return nil //nolint:nilerr // the kubelet reports a bad name
	}
	if _, err = s.pullFromDepot(ctx, name, true); errors.As(err, new(notListed)) {
		return nil
	}
	return err
}

// notListed means that no depot has an image for this machine.
type notListed struct {
	// remarks, if any, are worth adding to a failure to get it elsewhere.
	remarks error
}

func (notListed) Error() string { return "no depot has it" }

func (s *Store) pullFromDepot(ctx context.Context, name reference.Named, onlyNews bool) (image, error) {
	have, err := s.opts.Client.ImageService().Get(ctx, name.String())
	if err != nil && !errdefs.IsNotFound(err) {
		return image{}, err
	}
	listings, remarks := s.listings(ctx, name, have)
	if len(listings) == 0 && have.Labels[string(depotHolder(have.Name))] != "" {
		remarks = errors.Join(remarks, s.UnpinUnlisted(ctx))
	}
	seen := map[string]string{}
	for _, l := range listings {
		seen[seenPrefix+l.Name] = l.target.Digest.String()
	}
	for _, l := range listings {
		if !l.isNews(have) && onlyNews {
			break
		}
		if !l.isNews(have) && l.target.Digest == have.Target.Digest {
			if img, err := s.find(ctx, name); err == nil {
				return img, nil
			}
		}
		img, err := s.take(ctx, name, l, supply.Offer{Target: l.target, Origin: supply.Imported}, func(img image) error { return s.recordFromDepot(ctx, img, l.Depot, seen) })
		if errors.Is(err, errOtherPlatform) {
			remarks = errors.Join(remarks, fmt.Errorf("the %s depot: %w", l.Name, err))
			continue
		} else if err != nil {
			return image{}, fmt.Errorf("pulling %s from the %s depot: %w", name, l.Name, err)
		}
		log.Infof("Pulled %s from the %s depot", name, l.Name)
		return img, nil
	}
	return image{}, notListed{remarks}
}

func (s *Store) recordFromDepot(ctx context.Context, img image, from Depot, seen map[string]string) error {
	var pinned []image
	if from.Remote {
		pinned = append(pinned, img)
	}
	if err := s.hold(ctx, depotHolder(img.name.String()), "", pinned); err != nil {
		return err
	}
	return s.register(ctx, img, seen)
}

// UnpinUnlisted unpins the images that have left the depot that they came from.
func (s *Store) UnpinUnlisted(ctx context.Context) error {
	records, err := s.opts.Client.ImageService().List(ctx)
	if err != nil {
		return fmt.Errorf("listing images: %w", err)
	}
	gone := map[holder]bool{}
	for _, record := range records {
		h := depotHolder(record.Name)
		if name, err := reference.ParseDockerRef(record.Name); err == nil && record.Labels[string(h)] != "" {
			gone[h] = !slices.ContainsFunc(s.opts.Depots, func(depot Depot) bool {
				_, err := depot.Offer(ctx, name)
				return depot.Remote && !errors.Is(err, supply.ErrNotFound)
			})
		}
	}
	return s.release(ctx, func(h holder, _ string) bool { return gone[h] })
}
