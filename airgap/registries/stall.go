package registries

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// stallLimit is long because a slow link is no fault; only silence is.
const stallLimit = 2 * time.Minute

// stallGuard fails a response whose body stops arriving. The kubelet sets no
// deadline on a pull, and one that hangs holds up all others on the node.
type stallGuard struct {
	next  http.RoundTripper
	limit time.Duration
}

func (g stallGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	resp, err := g.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = &guardedBody{resp.Body, g.limit, cancel}
	return resp, nil
}

type guardedBody struct {
	body   io.ReadCloser
	limit  time.Duration
	cancel context.CancelFunc
}

func (b *guardedBody) Read(p []byte) (int, error) {
	timer := time.AfterFunc(b.limit, b.cancel)
	n, err := b.body.Read(p)
	if !timer.Stop() {
		return n, fmt.Errorf("the download stalled: no data for %s", b.limit)
	}
	return n, err
}

func (b *guardedBody) Close() error {
	defer b.cancel()
	return b.body.Close()
}
