// Package supply is how an image gets from one machine of a cluster to another.
// A supplier says what a name stands for and hands out that image's blobs. It
// is for the taker to check them by digest.
package supply

import (
	"context"
	"errors"
	"io"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Supplier is a depot or a node.
type Supplier interface {
	// Offer says what a name stands for.
	Offer(ctx context.Context, name reference.Named) (Offer, error)
	// Open reads a blob from an offset, if it is part of the image of that name.
	Open(ctx context.Context, name reference.Named, blob digest.Digest, offset int64) (io.ReadCloser, error)
}

var (
	// ErrNotFound is also the answer for what a supplier has but does not share.
	ErrNotFound = errors.New("not found")
	// ErrOffline means that the server's depot was not asked, since the link is down.
	ErrOffline = errors.New("no server is in reach")
	// ErrBusy means that a supplier is sending all that it may at one time.
	ErrBusy = errors.New("busy")
)

// Offer is an image that a supplier has.
type Offer struct {
	// Target is its index or manifest.
	Target ocispec.Descriptor `json:"target"`
	Origin Origin             `json:"origin"`
	// Serial is that of a depot's entry.
	Serial uint64 `json:"serial,omitempty"`
}

// Origin is how a supplier came by an image. The lower, the more its word on a tag counts.
type Origin int

// The origins. Their numbers are sent and stored.
const (
	// Imported is from an archive or bundle that was brought to that machine.
	Imported Origin = iota + 1
	// Copied was imported on another machine.
	Copied
	// Public is from a registry that was shown no credentials.
	Public
	// Private is from a registry, and may have taken credentials.
	Private
)

// fits reports whether an offer is well formed and can be meant by a name.
func (o Offer) fits(name reference.Named) bool {
	pinned, byDigest := name.(reference.Digested)
	return o.Target.Digest.Validate() == nil && o.Target.Size > 0 && o.Origin >= Imported && o.Origin <= Private &&
		(!byDigest || pinned.Digest() == o.Target.Digest)
}
