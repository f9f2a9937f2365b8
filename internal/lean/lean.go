// Package lean spares an idle node's link. Its Transport, on the node, and its
// Handler, in front of the API server, shorten three things between them:
//
//   - A lease's renewal travels as its new time, and the answer as its new version.
//   - A quiet watch gets a bookmark every four minutes rather than every minute.
//   - Nodes are compressed. It compresses nothing else: where a secret shares a
//     window with text that others choose, sizes give it away.
//
// The API server still authenticates and authorizes each request.
package lean

import (
	"compress/flate"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

// A request offers versions of this package's format, one in each offerHeader. The answer to
// a whole lease names the one that it takes, and a compressed answer has packingHeader.
const (
	offerHeader, version   = "Skerry-Lean", "1"
	packingHeader, packing = "Skerry-Packing", "deflate"
)

// maxObjectBytes is client-go's limit on a watch's event.
const maxObjectBytes = 16 << 20

func isWatch(r *http.Request) bool { return r.URL.Query().Get("watch") == "true" }

// carriesNodes reports whether the answer to r is a Node or a watch of them.
// The API server compresses large lists by itself.
func carriesNodes(r *http.Request) bool {
	const nodes = "/api/v1/nodes"
	name, below := strings.CutPrefix(strings.TrimSuffix(r.URL.Path, "/status"), nodes+"/")
	return r.URL.Path == nodes && isWatch(r) || below && !strings.Contains(name, "/") && r.Method == http.MethodPatch
}

// Transport is the node's side.
type Transport struct {
	Next http.RoundTripper

	lease atomic.Pointer[coordinationv1.Lease] // as the server last took it
}

// RoundTrip answers as Next would have.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if writesLease(req) && req.Body != nil {
		return t.writeLease(req)
	}
	if !isWatch(req) && !carriesNodes(req) {
		return t.Next.RoundTrip(req)
	}
	req = req.Clone(req.Context())
	req.Header.Set(offerHeader, version)
	resp, err := t.Next.RoundTrip(req)
	if err != nil || resp.Header.Get(packingHeader) != packing {
		return resp, err
	}
	body := flate.NewReader(resp.Body)
	if !isWatch(req) {
		body = http.MaxBytesReader(nil, body, maxObjectBytes)
	}
	resp.ContentLength, resp.Body = -1, struct {
		io.Reader
		io.Closer
	}{body, resp.Body}
	return resp, nil
}

// Handler is the server's side.
func Handler(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(r.Header.Values(offerHeader), version) {
			api.ServeHTTP(w, r)
			return
		}
		if writesLease(r) {
			if r.Header.Get(renewalHeader) != "" {
				serveRenewal(w, r, api)
				return
			}
			w.Header().Set(offerHeader, version)
		}
		if carriesNodes(r) {
			r.Header.Del("Accept-Encoding")
			packed := newPacker(w)
			defer packed.end()
			w = responsewriter.WrapForHTTP1Or2(packed)
		}
		// The first bookmark of a streamed list is its end.
		if isWatch(r) && !r.URL.Query().Has("sendInitialEvents") {
			thinned := &thinner{ResponseWriter: w}
			defer thinned.end()
			w = responsewriter.WrapForHTTP1Or2(thinned)
		}
		api.ServeHTTP(w, r)
	})
}
