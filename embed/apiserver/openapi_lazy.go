package apiserver

import (
	"net/http"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/server/mux"
)

// keepDocument is how long a document outlives its last request.
const keepDocument = 30 * time.Second

// onDemand builds a handler when it is needed, and lets it go when it is not.
type onDemand struct {
	install func(*mux.PathRecorderMux)

	mu      sync.Mutex // guards the rest, and is held while building
	handler *mux.PathRecorderMux
	expiry  *time.Timer
}

func (d *onDemand) ServeHTTP(w http.ResponseWriter, r *http.Request) { d.get().ServeHTTP(w, r) }

func (d *onDemand) get() http.Handler {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.handler == nil {
		d.handler = mux.NewPathRecorderMux("openapi")
		d.install(d.handler)
	}
	if d.expiry != nil {
		d.expiry.Stop()
	}
	d.expiry = time.AfterFunc(keepDocument, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.handler = nil
	})
	return d.handler
}
