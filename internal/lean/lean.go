// Package lean spares an idle node's link. Its Transport, on the node, and its
// Handler, in front of the API server, shorten three things between them:
//
//   - A lease's renewal travels as its new time, and the answer as its new version.
//   - A quiet watch gets a bookmark every four minutes rather than every minute.
//   - Nodes are compressed. Nothing else is: where a secret shares a window with
//     text that others choose, sizes give it away.
//
// The API server still authenticates and authorizes each request.
package lean

import (
	"compress/flate"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

// A request offers the version of this package's format in offerHeader. An
// answer that is compressed says so in packingHeader.
const (
	offerHeader, version = "Skerry-Lean", "1"
	packingHeader        = "Skerry-Packing"
)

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
	if err == nil && resp.Header.Get(packingHeader) != "" {
		resp.ContentLength, resp.Body = -1, struct {
			io.Reader
			io.Closer
		}{flate.NewReader(resp.Body), resp.Body}
	}
	return resp, err
}

// Handler is the server's side.
func Handler(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(offerHeader) != version {
			api.ServeHTTP(w, r)
			return
		}
		if writesLease(r) {
			serveRenewal(w, r, api)
			return
		}
		if carriesNodes(r) {
			r.Header.Del("Accept-Encoding")
			packed := newPacker(w)
			defer packed.end()
			w = responsewriter.WrapForHTTP1Or2(packed)
		}
		// The first bookmark of a streamed list is its end.
		if isWatch(r) && !r.URL.Query().Has("sendInitialEvents") {
			thinned := newThinner(w)
			defer thinned.end()
			w = responsewriter.WrapForHTTP1Or2(thinned)
		}
		api.ServeHTTP(w, r)
	})
}
