// Package apiserver embeds kube-apiserver.
package apiserver

import (
	"context"
	"net"
	"net/http"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/admission"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/flagz"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	basecompatibility "k8s.io/component-base/compatibility"
	"k8s.io/component-base/featuregate"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // upstream's usual metrics
	_ "k8s.io/component-base/metrics/prometheus/version"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"

	"skerry/datastore"
	"skerry/embed/upstream"
)

const setting = "kube-apiserver-arg"

// Server is an API server that has accepted its flags.
type Server struct {
	options   *options.ServerRunOptions
	informers informers.SharedInformerFactory
}

// Informers are the server's own. Ask once it is ready.
func (s *Server) Informers() informers.SharedInformerFactory { return s.informers }

// New parses args. Create every component of the process before running any:
// they share one set of feature gates.
func New(args []string) (*Server, error) {
	o := options.NewServerRunOptions()
	flags := o.Flags()
	o.Flagz = flagz.NamedFlagSetsReader{FlagSets: flags}
	return &Server{options: o}, upstream.ParseNamed(setting, args, flags)
}

// Hooks let Skerry's own code take part in the API server.
type Hooks struct {
	// AdvertisePort, if set, is the port in the kubernetes Service's endpoint.
	AdvertisePort uint16
	// Informers is called before the server starts its informers. Sharing
	// them saves a second copy of every watched object.
	Informers func(informers.SharedInformerFactory)
	// Listener and Handler wrap the server's own, outside authentication.
	Listener func(net.Listener) net.Listener
	Handler  func(http.Handler) http.Handler
	// Egress, if set, carries connections to nodes, pods and Services.
	Egress *Egress
	// Store carries the requests to the datastore, unless flags name another.
	Store *datastore.Client
	// Secrets wraps the transformer through which Secrets are stored.
	Secrets func(value.Transformer) value.Transformer
	// Groups are further API groups. Each needs an APIService, and has no OpenAPI document.
	Groups []*genericapiserver.APIGroupInfo
	// MayDeleteNode can refuse the deletion of a Node.
	MayDeleteNode func(ctx context.Context, name string) error
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context, hooks Hooks) error {
	completed, err := s.complete(ctx)
	if err != nil {
		return upstream.Refused(setting, err)
	}
	storage := shareStore(hooks.Store, completed.Etcd)
	defer storage.close()
	config, err := app.NewConfig(completed)
	if err != nil {
		return err
	}
	storage.install(config)
	s.informers = config.KubeAPIs.ControlPlane.VersionedInformers
	hooks.Informers(s.informers)
	generic := config.KubeAPIs.ControlPlane.Generic
	documents := configureOpenAPI(config)
	addBootstrap := hastenBootstrap(generic)
	generic.AdmissionControl = admission.NewChainHandler(ownTolerations{}, generic.AdmissionControl, subnetGuard{}, nodeGuard(hooks.MayDeleteNode))
	generic.RESTOptionsGetter = secretOptions{generic.RESTOptionsGetter, hooks.Secrets}
	generic.SecureServing.Listener = hooks.Listener(generic.SecureServing.Listener)
	if hooks.Egress != nil {
		hooks.Egress.install(config)
	}
	ready, err := config.Complete()
	if err != nil {
		return err
	}
	if hooks.AdvertisePort != 0 {
		// Only the aggregator's copy serves. This one is asked for its port.
		advertised := *generic.SecureServing
		advertised.Listener = listenerAt{advertised.Listener, hooks.AdvertisePort}
		generic.SecureServing = &advertised
	}
	chain, err := app.CreateServerChain(ready)
	if err != nil {
		return err
	}
	addBootstrap(chain.GenericAPIServer)
	builtIn := chain.GenericAPIServer.NextDelegate().(*genericapiserver.GenericAPIServer)
	for _, group := range hooks.Groups {
		path := "/apis/" + group.PrioritizedVersions[0].Group
		generic.OpenAPIConfig.IgnorePrefixes = append(generic.OpenAPIConfig.IgnorePrefixes, path)
		generic.OpenAPIV3Config.IgnorePrefixes = append(generic.OpenAPIV3Config.IgnorePrefixes, path)
		if err := builtIn.InstallAPIGroup(group); err != nil {
			return err
		}
	}
	documents.serve(chain, builtIn.Handler)
	front := chain.GenericAPIServer.Handler
	front.FullHandlerChain = hooks.Handler(front.FullHandlerChain)
	prepared, err := chain.PrepareRun()
	if err != nil {
		return err
	}
	return prepared.Run(ctx)
}

func (s *Server) complete(ctx context.Context) (completed options.CompletedOptions, err error) {
	globals := s.options.GenericServerRunOptions.ComponentGlobalsRegistry
	if err := globals.Set(); err != nil {
		return completed, err
	}
	if completed, err = s.options.Complete(ctx); err != nil {
		return completed, err
	}
	if err := utilerrors.NewAggregate(completed.Validate()); err != nil {
		return completed, err
	}
	globals.FeatureGateFor(basecompatibility.DefaultKubeComponent).(featuregate.MutableFeatureGate).AddMetrics()
	globals.AddMetrics()
	completed.InformerName, err = cache.NewInformerName("kube-apiserver")
	return completed, err
}

type listenerAt struct {
	net.Listener
	port uint16
}

func (l listenerAt) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: int(l.port)} }
