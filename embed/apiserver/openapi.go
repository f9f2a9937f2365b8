package apiserver

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/emicklei/go-restful/v3"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/kube-openapi/pkg/handler3"
)

// serveOpenAPIOnDemand stands in for the OpenAPI routes of the server of the
// built-in types, which would build every document at start and keep it: a
// third of the heap. The aggregator still merges in CRDs and aggregated APIs.
func serveOpenAPIOnDemand(handler *genericapiserver.APIServerHandler, openAPI routes.OpenAPI) {
	paths := handler.NonGoRestfulMux
	paths.Handle("/openapi/v2", &onDemand{install: func(m *mux.PathRecorderMux) {
		openAPI.InstallV2(handler.GoRestfulContainer, m)
	}})

	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for _, service := range handler.GoRestfulContainer.RegisteredWebServices() {
		group := strings.TrimPrefix(service.RootPath(), "/")
		path := "/openapi/v3/" + group
		// With no hash in the address, clients revalidate their copy by its ETag.
		index.Paths[group] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: path}
		paths.UnlistedHandle(path, &onDemand{install: func(m *mux.PathRecorderMux) {
			openAPI.InstallV3(restful.NewContainer().Add(service), m)
		}})
	}
	text, _ := json.Marshal(index) // strings always marshal
	paths.HandleFunc("/openapi/v3", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(text)
	})
}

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
