package images

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/client"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// A holder is a reason to keep images pinned: a file, a depot, or being the
// pause image. It is the key of a label on each of their references, whose value is
// a claim. So the record shares containerd's fate and cannot go out of step.
type holder string

const (
	holderPrefix        = "skerry.internal/held-by-"
	filePrefix          = holderPrefix + "file-"
	depotPrefix         = holderPrefix + "depot-"
	pauseHolder  holder = holderPrefix + "pause"
)

func fileHolder(file string) holder { return namedHolder(filePrefix, file) }

// depotHolder is one for a repository, so that each tag that is taken unpins the last.
func depotHolder(image reference.Named) holder { return namedHolder(depotPrefix, image.Name()) }

// isFromArchive reports whether a reference is where an archive has put it.
func isFromArchive(record ctrimages.Image) bool {
	for key, value := range record.Labels {
		if strings.HasPrefix(key, filePrefix) && parseClaim(value).Target == record.Target.Digest {
			return true
		}
	}
	return false
}

// namedHolder hashes the name because labels must be valid UTF-8.
func namedHolder(prefix, name string) holder {
	sum := sha256.Sum256([]byte(name))
	return holder(fmt.Sprintf("%s%x", prefix, sum[:8]))
}

const claimVersion = 1

type claim struct {
	Version int `json:"version"`
	// Stamp identifies the holder's content. It is empty unless all was imported.
	Stamp string `json:"stamp,omitempty"`
	// References counts the references that carry this holder's claims.
	References int `json:"references,omitempty"`
	// Target is what the holder would have this reference point to.
	Target digest.Digest `json:"target,omitempty"`
}

func (c claim) String() string {
	c.Version = claimVersion
	text, _ := json.Marshal(c) // strings and numbers cannot fail
	return string(text)
}

// parseClaim reads a claim that it does not know as one that matches nothing.
func parseClaim(label string) claim {
	var c claim
	if json.Unmarshal([]byte(label), &c) != nil || c.Version != claimVersion {
		return claim{}
	}
	return c
}

// pin registers an image as one of a holder's.
func (s *Store) pin(ctx context.Context, h holder, img image, c claim) error {
	c.Target = img.target.Digest
	return s.register(ctx, img, map[string]string{pinnedLabel: pinnedValue, string(h): c.String()})
}

// hold pins images for a holder, in place of those it had.
func (s *Store) hold(ctx context.Context, h holder, stamp string, imgs []image) error {
	refs := referenceSet(imgs)
	for _, img := range imgs {
		if err := s.pin(ctx, h, img, claim{Stamp: stamp, References: len(refs)}); err != nil {
			return err
		}
	}
	return s.release(ctx, func(other holder, ref string) bool { return other == h && !refs[ref] })
}

func referenceSet(imgs []image) map[string]bool {
	refs := map[string]bool{}
	for _, img := range imgs {
		for _, ref := range img.references() {
			refs[ref] = true
		}
	}
	return refs
}

// holds reports whether all that was held under this stamp is still ready to run.
func (s *Store) holds(ctx context.Context, h holder, stamp string) (bool, error) {
	records, err := s.opts.Client.ImageService().List(ctx, fmt.Sprintf("labels.%q", h))
	if err != nil {
		return false, fmt.Errorf("listing images: %w", err)
	}
	checked := map[digest.Digest]bool{}
	for _, record := range records {
		c := parseClaim(record.Labels[string(h)])
		if c.Stamp != stamp || c.References != len(records) || record.Labels[pinnedLabel] != pinnedValue {
			return false, nil
		}
		if checked[record.Target.Digest] {
			continue
		}
		checked[record.Target.Digest] = true
		// Whatever makes an image unreadable, importing it again is the cure.
		if unpacked, err := client.NewImage(s.opts.Client, record).IsUnpacked(ctx, s.opts.Snapshotter); err != nil || !unpacked {
			return false, nil
		}
	}
	return len(records) > 0, nil
}

// release drops the claims for which ended is true. The images stay, for the
// kubelet to collect when it needs the space.
func (s *Store) release(ctx context.Context, ended func(h holder, ref string) bool) error {
	s.records.Lock()
	defer s.records.Unlock()
	service := s.opts.Client.ImageService()
	records, err := service.List(ctx)
	if err != nil {
		return fmt.Errorf("listing images: %w", err)
	}
	for _, record := range records {
		record.Labels = afterRelease(record, ended)
		var fields []string
		for key := range record.Labels {
			fields = append(fields, "labels."+key)
		}
		if len(fields) == 0 {
			continue
		}
		if _, err := service.Update(ctx, record, fields...); err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("unpinning %s: %w", record.Name, err)
		}
	}
	return nil
}

// afterRelease returns the labels to change on a reference; "" removes one.
func afterRelease(record ctrimages.Image, ended func(h holder, ref string) bool) map[string]string {
	changes, remaining := map[string]string{}, map[string]claim{}
	for key, value := range record.Labels {
		switch {
		case !strings.HasPrefix(key, holderPrefix):
		case ended(holder(key), record.Name):
			changes[key] = ""
		default:
			remaining[key] = parseClaim(value)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	if len(remaining) == 0 {
		changes[pinnedLabel] = ""
	}
	for key, c := range remaining {
		// An archive that lost this tag to the one now gone is imported again.
		if c.Stamp != "" && c.Target != record.Target.Digest {
			changes[key] = claim{Target: c.Target}.String()
		}
	}
	return changes
}
