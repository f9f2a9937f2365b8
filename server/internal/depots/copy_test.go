package depots

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"skerry/internal/depot"
	"skerry/internal/wire"
)

// copyOf has c copy a server whose only blob is "chart".
func copyOf(t *testing.T, c *Copier, status int, catalog ...depot.Entry) error {
	other := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != wire.DepotRoute {
			_, _ = w.Write([]byte("chart"))
			return
		}
		text := depot.Catalog(catalog).Marshal()
		w.Header().Set("ETag", digest.FromBytes(text).Encoded())
		w.WriteHeader(status)
		_, _ = w.Write(text)
	}))
	defer other.Close()
	c.Client, c.Others = other.Client(), func() [][]string { return [][]string{{other.Listener.Addr().String()}} }
	return c.Copy(t.Context())
}

func TestWhichAnswersAreErrors(t *testing.T) {
	for status, fails := range map[int]bool{200: false, 304: false, 429: false, 401: true, 403: true, 500: true} {
		if err := copyOf(t, &Copier{}, status); (err != nil) != fails {
			t.Errorf("%d gave %v", status, err)
		}
	}
}

func TestRoomIsCheckedFirst(t *testing.T) {
	huge := depot.Entry{Kind: depot.Image, Name: "app", Serial: 1, Blobs: []depot.Blob{{Digest: digest.FromString("huge"), Size: 1 << 60}}}
	if err := copyOf(t, &Copier{Depot: depot.Depot(t.TempDir())}, 200, huge); err == nil || !strings.Contains(err.Error(), "too little disk") {
		t.Fatalf("got %v", err)
	}
}

func TestARemovedChartStaysIfEdited(t *testing.T) {
	for text, stays := range map[string]bool{"chart": false, "edited": true} {
		c := &Copier{Depot: depot.Depot(t.TempDir()), ChartDir: t.TempDir()}
		file := filepath.Join(c.ChartDir, "web.tgz")
		for _, err := range []error{
			copyOf(t, c, 200, depot.Entry{Kind: depot.Chart, Name: "web.tgz", Serial: 1, Blobs: []depot.Blob{{Digest: digest.FromString("chart"), Size: 5}}}),
			os.WriteFile(file, []byte(text), 0o600),
			copyOf(t, c, 200, depot.Entry{Kind: depot.Chart, Name: "web.tgz", Serial: 2}),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		if _, err := os.Stat(file); (err == nil) != stays {
			t.Errorf("the file with %q: %v", text, err)
		}
	}
}
