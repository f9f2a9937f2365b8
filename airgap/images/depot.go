package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/depot"
	"skerry/internal/log"
	"skerry/internal/supply"
)

// seenPrefix, with a depot's name, is the label that has the digest which that
// depot last gave for a reference. Among depots and archives, a tag follows the
// one that changed last, and no clock could tell which that is.
const seenPrefix = "skerry.internal/seen-in-"

// serialPrefix is like seenPrefix, for that entry's serial. It tells a server that lags behind another.
const serialPrefix = "skerry.internal/serial-in-"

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
	serial uint64
}

func (l listing) isNews(to ctrimages.Image) bool {
	return to.Labels[seenPrefix+l.Name] != l.target.Digest.String()
}

// allows reports whether a tag may stay where it is.
func (l listing) allows(have ctrimages.Image) bool {
	return !l.isNews(have) && (l.target.Digest == have.Target.Digest || isFromArchive(have))
}

// lastWord is what a depot said when the tag was last taken, if that still counts.
func lastWord(depot Depot, have ctrimages.Image) (last listing, stands bool) {
	last = listing{Depot: depot, target: have.Target}
	last.target.Digest = digest.Digest(have.Labels[seenPrefix+depot.Name])
	last.serial, _ = strconv.ParseUint(have.Labels[serialPrefix+depot.Name], 10, 64) // none is 0
	return last, last.target.Digest != "" && last.allows(have)
}

// listings returns what the depots have under a name: first what is news to
// this node, then what it has, then the rest. silent tells which could not be
// asked, and unsure that one of those is a server in reach.
func (s *Store) listings(ctx context.Context, name reference.Named, have ctrimages.Image) (found []listing, unsure bool, silent error) {
	for _, depot := range s.opts.Depots {
		offer, err := depot.Offer(ctx, name)
		if err != nil && !errors.Is(err, supply.ErrNotFound) {
			silent = errors.Join(silent, fmt.Errorf("the %s depot: %w", depot.Name, err))
			unsure = unsure || depot.Remote && mayAnswerSoon(err)
		}
		switch last, stands := lastWord(depot, have); {
		case errors.Is(err, supply.ErrNotFound):
		case stands && (err != nil || depot.Remote && offer.Serial < last.serial):
			found = append(found, last)
		case err == nil:
			found = append(found, listing{depot, offer.Target, offer.Serial})
		}
	}
	rank := func(l listing) int {
		return slices.Index([]bool{l.isNews(have), l.target.Digest == have.Target.Digest, true}, true)
	}
	slices.SortStableFunc(found, func(a, b listing) int { return rank(a) - rank(b) })
	return found, unsure, silent
}

// mayAnswerSoon reports whether a depot that has failed is worth failing a pull for.
func mayAnswerSoon(err error) bool {
	return !errors.Is(err, supply.ErrOffline) && !errors.Is(err, depot.ErrDamaged)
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
	listings, unsure, remarks := s.listings(ctx, name, have)
	if len(listings) == 0 && unsure {
		return image{}, fmt.Errorf("cannot tell whether a bundle has %s: %w", name, remarks)
	}
	if len(listings) == 0 && have.Labels[string(depotHolder(name))] != "" {
		remarks = errors.Join(remarks, s.UnpinUnlisted(ctx))
	}
	seen := map[string]string{}
	for _, l := range listings {
		seen[seenPrefix+l.Name] = l.target.Digest.String()
		seen[serialPrefix+l.Name] = strconv.FormatUint(l.serial, 10)
	}
	for _, l := range listings {
		if !l.isNews(have) && onlyNews {
			break
		}
		if l.allows(have) {
			if img, err := s.find(ctx, name); err == nil {
				return img, nil
			}
		}
		img, err := s.take(ctx, name, l, supply.Offer{Target: l.target, Origin: supply.Imported}, func(img image) error { return s.recordFromDepot(ctx, img, have, l.Depot, seen) })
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

func (s *Store) recordFromDepot(ctx context.Context, img image, had ctrimages.Image, from Depot, seen map[string]string) error {
	var pinned []image
	if from.Remote {
		pinned = append(pinned, img)
	}
	if h := depotHolder(img.name); from.Remote || had.Labels[string(h)] != "" {
		if err := s.hold(ctx, h, "", pinned); err != nil {
			return err
		}
	}
	return s.register(ctx, img, seen)
}

// UnpinUnlisted unpins the images that have left the depot that they came from.
func (s *Store) UnpinUnlisted(ctx context.Context) error {
	records, err := s.opts.Client.ImageService().List(ctx)
	if err != nil {
		return fmt.Errorf("listing images: %w", err)
	}
	listed := map[holder]bool{}
	for _, record := range records {
		if name, err := reference.ParseDockerRef(record.Name); err == nil && record.Labels[string(depotHolder(name))] != "" {
			h := depotHolder(name)
			listed[h] = listed[h] || slices.ContainsFunc(s.opts.Depots, func(depot Depot) bool {
				_, err := depot.Offer(ctx, name)
				return depot.Remote && !errors.Is(err, supply.ErrNotFound)
			})
		}
	}
	return s.release(ctx, func(h holder, _ string) bool {
		is, asked := listed[h]
		return asked && !is
	})
}
