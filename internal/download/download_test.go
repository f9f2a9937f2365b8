package download

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

// dropping breaks the connection once it has sent so much.
type dropping struct {
	http.ResponseWriter
	left int
	sent *atomic.Int64
}

func (d *dropping) Write(p []byte) (int, error) {
	n, err := d.ResponseWriter.Write(p[:min(len(p), d.left)])
	d.sent.Add(int64(n))
	if d.left -= n; n < len(p) {
		d.ResponseWriter.(http.Flusher).Flush()
		_ = http.NewResponseController(d.ResponseWriter).SetWriteDeadline(time.Unix(1, 0))
		return n, io.ErrClosedPipe
	}
	return n, err
}

func TestResumes(t *testing.T) {
	random, content := rand.New(rand.NewPCG(1, 2)), make([]byte, 3<<20)
	for i := range content {
		content[i] = byte(random.IntN(4))
	}
	for what, c := range map[string]struct {
		compress, ranges bool
		mostSent         int
	}{
		"plain":              {false, true, len(content)},
		"compressed":         {true, true, len(content) / 2},
		"a server with none": {false, false, 3 * len(content)},
	} {
		var requests, sent atomic.Int64
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !c.ranges {
				r.Header.Del("Range")
			}
			if requests.Add(1) <= 2 {
				w = &dropping{w, 300 << 10, &sent}
			} else {
				w = &dropping{w, 1 << 30, &sent}
			}
			Serve(w, r, bytes.NewReader(content))
		}))
		f, err := Open(t.Context(), web.Client(), web.URL, c.compress)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(f)
		f.Close()
		web.Close()
		if err != nil || !bytes.Equal(got, content) || requests.Load() != 3 || sent.Load() > int64(c.mostSent) {
			t.Errorf("%s: %d bytes came of %d sent in %d requests: %v", what, len(got), sent.Load(), requests.Load(), err)
		}
	}
}
