package proxy

import (
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// dialTimeout is short, since a pod that has just gone answers nothing.
	dialTimeout = 2500 * time.Millisecond
	maxAttempts = 3
	bufferBytes = 32 << 10
)

// upstream keeps the connections to pods, across changes of the routes.
type upstream struct {
	http1, h2c *http.Transport
	buffers    buffers
	quiet      *log.Logger
}

func newUpstream() *upstream {
	u := &upstream{quiet: log.New(io.Discard, "", 0), http1: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		MaxIdleConnsPerHost: 256, IdleConnTimeout: 90 * time.Second, DisableCompression: true, ExpectContinueTimeout: time.Second,
	}}
	u.h2c = u.http1.Clone()
	u.h2c.Protocols, u.h2c.HTTP2 = new(http.Protocols), &http.HTTP2Config{SendPingTimeout: 6 * time.Minute} // gRPC servers punish more
	u.h2c.Protocols.SetUnencryptedHTTP2(true)
	return u
}

// attempts sends a request to one endpoint, and to another where that can do no harm.
type attempts struct {
	*upstream
	endpoints []string
	h2c       bool
}

func (a attempts) RoundTrip(r *http.Request) (answer *http.Response, err error) {
	transport := a.http1
	if a.h2c && r.Header.Get("Upgrade") == "" {
		transport = a.upstream.h2c
	}
	if r.Body != nil {
		r.Body = io.NopCloser(r.Body) // a failed dial would close it
	}
	first := rand.N(len(a.endpoints))
	for i := range min(len(a.endpoints), maxAttempts) {
		if i > 0 {
			r = r.Clone(r.Context())
		}
		r.URL.Scheme, r.URL.Host = "http", a.endpoints[(first+i)%len(a.endpoints)]
		if answer, err = transport.RoundTrip(r); err == nil || r.Context().Err() != nil || !repeatable(r, err) {
			break
		}
	}
	return answer, err
}

// repeatable reports whether a request was never sent, or only reads.
func repeatable(r *http.Request, err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial" || r.Body == nil && (r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
}

type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferBytes)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }
