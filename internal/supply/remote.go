package supply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/depot"
)

const (
	offerTimeout = 10 * time.Second
	maxOfferSize = 4 << 10
)

// Remote is the supplier behind another machine's Handler.
type Remote struct {
	// Offers and Blobs lead to that machine, whatever the host in a request.
	Offers, Blobs http.RoundTripper
}

// Offer implements Supplier.
func (r Remote) Offer(ctx context.Context, name reference.Named) (Offer, error) {
	ctx, cancel := context.WithTimeout(ctx, offerTimeout)
	defer cancel()
	body, err := get(ctx, r.Offers, offerRoute, url.Values{"name": {name.String()}})
	if err != nil {
		return Offer{}, err
	}
	defer body.Close()
	return readOffer(body, name)
}

func readOffer(from io.Reader, name reference.Named) (Offer, error) {
	var offer Offer
	if err := json.NewDecoder(io.LimitReader(from, maxOfferSize)).Decode(&offer); err != nil {
		return Offer{}, fmt.Errorf("reading the offer: %w", err)
	}
	if !offer.fits(name) {
		return Offer{}, errors.New("the offer is malformed, or of another image")
	}
	// containerd acts on some annotations.
	offer.Target = ocispec.Descriptor{MediaType: offer.Target.MediaType, Digest: offer.Target.Digest, Size: offer.Target.Size}
	return offer, nil
}

// Open implements Supplier.
func (r Remote) Open(ctx context.Context, name reference.Named, blob digest.Digest, offset int64) (io.ReadCloser, error) {
	return get(ctx, r.Blobs, blobRoute, url.Values{"name": {name.String()}, "digest": {blob.String()}, "offset": {strconv.FormatInt(offset, 10)}})
}

func get(ctx context.Context, by http.RoundTripper, route string, query url.Values) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://supplier"+route+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	resp, err := by.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusNotFound:
		return nil, ErrNotFound
	case http.StatusTooManyRequests:
		return nil, ErrBusy
	case http.StatusGone:
		return nil, fmt.Errorf("its catalog %w", depot.ErrDamaged)
	}
	cause, _ := io.ReadAll(io.LimitReader(resp.Body, 512)) // the status says enough
	return nil, fmt.Errorf("status %d: %q", resp.StatusCode, cause)
}
