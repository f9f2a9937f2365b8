package download

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestWithNoEncoderFreeAFileGoesAsItIs(t *testing.T) {
	if err := encoders.Acquire(t.Context(), maxEncoders); err != nil {
		t.Fatal(err)
	}
	defer encoders.Release(maxEncoders)
	r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	r.Header.Set(codingHeader, coding)
	if Serve(w, r, strings.NewReader("content")); w.Body.String() != "content" || w.Header().Get(codingHeader) != "" {
		t.Errorf("got %q with %v", w.Body, w.Header())
	}
}
