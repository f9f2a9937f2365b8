package apiserver

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/emicklei/go-restful/v3"
	crdopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apimachinery/pkg/labels"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	utilopenapi "k8s.io/apiserver/pkg/util/openapi"
	"k8s.io/klog/v2"
	registration "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	aggregator "k8s.io/kube-aggregator/pkg/apiserver"
	merger "k8s.io/kube-aggregator/pkg/controllers/openapi/aggregator"
	aggregatoropenapi "k8s.io/kube-aggregator/pkg/generated/openapi"
	builderutil "k8s.io/kube-openapi/pkg/builder3/util"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
)

// openAPI builds documents on request and lets them go. Upstream builds them
// at start and keeps them: a third of the heap.
type openAPI struct {
	builtIn    routes.OpenAPI
	aggregator *common.Config
	// merged returns the handler of the whole v2 document, or nil to leave it to upstream.
	merged func() http.Handler
}

// configureOpenAPI comes before the servers are made, and serve after.
func configureOpenAPI(config *app.Config) *openAPI {
	generic, front := config.KubeAPIs.ControlPlane.Generic, &config.Aggregator.GenericConfig.Config
	generic.SkipOpenAPIInstallation = true
	v2, v3 := generic.OpenAPIConfig, generic.OpenAPIV3Config
	// A builder would fill this in with a closure, and so be kept with all that it built.
	v2.GetOperationIDAndTagsFromRoute = func(route common.Route) (string, []string, error) {
		return v2.GetOperationIDAndTags(route.(*restfuladapter.RouteAdapter).Route) //nolint:staticcheck // the API server sets only this one
	}
	v3.GetOperationIDAndTagsFromRoute = v2.GetOperationIDAndTagsFromRoute
	describeOnly(&config.ApiExtensions.GenericConfig.Config, crdopenapi.GetOpenAPIDefinitions)
	describeOnly(front, aggregatoropenapi.GetOpenAPIDefinitions)
	for name, definition := range v3.Definitions {
		// The server would do this, and keep the copies where serve cannot free them.
		definition.Schema = *builderutil.WrapRefs(&definition.Schema)
		v3.Definitions[name] = definition
	}

	o := &openAPI{builtIn: routes.OpenAPI{Config: v2, V3Config: v3}, aggregator: front.OpenAPIConfig}
	filters := front.BuildHandlerChainFunc
	front.BuildHandlerChainFunc = func(api http.Handler, c *genericapiserver.Config) http.Handler {
		return filters(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/openapi/v2" {
				if merged := o.merged(); merged != nil {
					merged.ServeHTTP(w, r)
					return
				}
			}
			api.ServeHTTP(w, r)
		}), c)
	}
	return o
}

// describeOnly gives a server the definitions of its own few types, which are quick to make.
func describeOnly(config *genericapiserver.Config, definitions common.GetOpenAPIDefinitions) {
	v2, v3 := *config.OpenAPIConfig, *config.OpenAPIV3Config
	v2.GetDefinitions = utilopenapi.GetOpenAPIDefinitionsWithoutDisabledFeatures(definitions)
	v3.GetDefinitions, v3.Definitions = v2.GetDefinitions, nil
	config.OpenAPIConfig, config.OpenAPIV3Config = &v2, &v3
}

func (o *openAPI) serve(chain *aggregator.APIAggregator, builtIn *genericapiserver.APIServerHandler) {
	// The server read these to install its APIs. It keeps a reference, but never looks again.
	for _, definition := range o.builtIn.V3Config.Definitions {
		clear(definition.Schema.Properties)
	}
	o.builtIn.V3Config.Definitions = nil // a document then makes its own
	o.serveBuiltIn(builtIn)
	o.serveMerged(chain)
}

// serveMerged stands in for the aggregator, which keeps the v2 document once
// asked. Only the aggregator itself can fetch the parts of aggregated APIs.
func (o *openAPI) serveMerged(chain *aggregator.APIAggregator) {
	front := chain.GenericAPIServer
	document := &onDemand{install: func(m *mux.PathRecorderMux) {
		_, err := merger.BuildAndRegisterAggregator(new(merger.NewDownloader()), front.NextDelegate(),
			front.Handler.GoRestfulContainer.RegisteredWebServices(), o.aggregator, m)
		if err != nil { // the same call has already succeeded, at start
			klog.ErrorS(err, "Cannot build the OpenAPI document")
		}
	}}
	services := chain.APIRegistrationInformers.Apiregistration().V1().APIServices().Lister()
	o.merged = func() http.Handler {
		all, _ := services.List(labels.Everything()) // a cache cannot fail
		if slices.ContainsFunc(all, func(s *registration.APIService) bool { return s.Spec.Service != nil }) {
			return nil
		}
		return document
	}
}

// serveBuiltIn gives the server of the built-in types its routes, from which the aggregator takes its parts.
func (o *openAPI) serveBuiltIn(handler *genericapiserver.APIServerHandler) {
	paths := handler.NonGoRestfulMux
	paths.Handle("/openapi/v2", &onDemand{install: func(m *mux.PathRecorderMux) {
		o.builtIn.InstallV2(handler.GoRestfulContainer, m)
	}})

	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for _, service := range handler.GoRestfulContainer.RegisteredWebServices() {
		group := strings.TrimPrefix(service.RootPath(), "/")
		path := "/openapi/v3/" + group
		// With no hash in the address, clients revalidate their copy by its ETag.
		index.Paths[group] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: path}
		paths.UnlistedHandle(path, &onDemand{install: func(m *mux.PathRecorderMux) {
			o.builtIn.InstallV3(restful.NewContainer().Add(service), m)
		}})
	}
	text, _ := json.Marshal(index) // strings always marshal
	paths.HandleFunc("/openapi/v3", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(text)
	})
}
