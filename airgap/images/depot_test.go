package images

import (
	"context"
	"errors"
	"testing"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/supply"
)

type reply struct {
	supply.Supplier
	serial uint64
	err    error
}

func (a reply) Offer(context.Context, reference.Named) (supply.Offer, error) {
	return supply.Offer{Target: ocispec.Descriptor{Digest: "offered"}, Serial: a.serial}, a.err
}

func TestWhatTheServersAnswerMeans(t *testing.T) {
	have := ctrimages.Image{
		Name: "app", Target: ocispec.Descriptor{Digest: "taken"},
		Labels: map[string]string{seenPrefix + "server": "taken", serialPrefix + "server": "5"},
	}
	for name, c := range map[string]struct {
		answer reply
		have   ctrimages.Image
		want   digest.Digest
		unsure bool
	}{
		"newer":            {answer: reply{serial: 6}, have: have, want: "offered"},
		"lagging":          {answer: reply{serial: 4}, have: have, want: "taken"},
		"dropped":          {answer: reply{err: supply.ErrNotFound}, have: have},
		"offline":          {answer: reply{err: supply.ErrOffline}, have: have, want: "taken"},
		"offline, unknown": {answer: reply{err: supply.ErrOffline}},
		"failing, unknown": {answer: reply{err: errors.New("status 500")}, unsure: true},
	} {
		s := New(Options{Depots: []Depot{{Supplier: c.answer, Name: "server", Remote: true}}})
		found, unsure, _ := s.listings(t.Context(), nil, c.have)
		var got digest.Digest
		if len(found) > 0 {
			got = found[0].target.Digest
		}
		if got != c.want || unsure != c.unsure {
			t.Errorf("%s: got %q, unsure %t", name, got, unsure)
		}
	}
}
