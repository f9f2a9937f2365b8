package supply

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// strict fails its test if it is asked for what is not well formed.
type strict struct{ *testing.T }

func (strict) Offer(context.Context, reference.Named) (Offer, error) { return Offer{}, ErrNotFound }

func (s strict) Open(_ context.Context, name reference.Named, blob digest.Digest, offset int64) (io.ReadCloser, error) {
	if name == nil || offset < 0 || strings.ContainsAny(blob.String(), "/.") {
		s.Errorf("asked for %q of %v from %d", blob, name, offset)
	}
	return io.NopCloser(strings.NewReader("blob")), nil
}

func FuzzHandler(f *testing.F) {
	f.Add(blobRoute, "name=app&offset=1&digest="+digest.FromString("a").String())
	f.Add(blobRoute, "name=app&offset=-1&digest=sha256:../a")
	f.Add(offerRoute, "name=a.test/app:1")
	f.Fuzz(func(t *testing.T, path, query string) {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.URL.Path, r.URL.RawQuery = path, query
		if Handler(strict{t}, 1).ServeHTTP(w, r); w.Code != http.StatusNotFound && w.Body.String() != "blob" {
			t.Errorf("got %d: %s", w.Code, w.Body)
		}
	})
}
