// Package hub is the API server as the node's components see it. It gives them
// one address that never changes, and the node's identity.
package hub

import (
	"net/http"
	"net/http/httputil"

	"skerry/agent/internal/link"
)

// New returns the hub's handler. While the link is down, requests wait for
// it: clients that got errors would still be backing off when it returns.
func New(l *link.Link) http.Handler {
	return &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: overLink{l}, FlushInterval: -1}
}

type overLink struct{ *link.Link }

func (l overLink) RoundTrip(req *http.Request) (*http.Response, error) {
	session, err := l.Await(req.Context())
	if err != nil {
		return nil, err
	}
	return session.RoundTrip(req)
}
