package server

import (
	"context"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"skerry/embed/apiserver"
	"skerry/embed/payload"
	"skerry/internal/gossip"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/server/internal/addon"
	"skerry/server/internal/balancer"
	"skerry/server/internal/builtin"
	"skerry/server/internal/helm"
	"skerry/server/internal/manifests"
	"skerry/server/internal/peerpods"
	"skerry/server/internal/routes"
	"skerry/server/internal/storage"
	"skerry/server/internal/usage"
)

// addons returns their components, and adds to the hooks what they need of the API server.
func (c *control) addons(web *http.Client, hooks *apiserver.Hooks) ([]supervise.Component, error) {
	access := &rest.Config{Host: c.localURL(), QPS: -1}
	api := addon.API{Client: c.api, Documents: addon.NewDocuments(c.api), Events: &addon.Events{Client: c.api.CoreV1()}}
	var err error
	if api.Dynamic, err = dynamic.NewForConfigAndClient(access, web); err != nil {
		return nil, err
	}
	names, err := metadata.NewForConfigAndClient(access, web)
	if err != nil {
		return nil, err
	}
	source := &usage.Source{Client: c.api}
	if c.Cluster.Enabled("metrics-server") {
		hooks.Groups = []*genericapiserver.APIGroupInfo{source.Group()}
	}

	after := []string{"built-in objects"}
	folder := &manifests.Folder{API: api, Server: c.Node.Name, Dir: c.DataDir.Join("server", "manifests"), Disabled: c.Cluster.Disabled}
	components := []supervise.Component{
		{Name: "add-on objects", Quiet: true, After: after, Run: func(ctx context.Context, report func(error)) error {
			go api.Documents.Informer.RunWithContext(ctx)
			return c.staticObjects(api.Dynamic).Run(ctx, report)
		}},
		{Name: "manifests", Quiet: true, After: after, Run: folder.Run},
	}
	election := &addon.Election{Leases: c.api.CoordinationV1(), Name: c.Node.Name}
	// A controller can be made only once the API server has its informers, which is before any runs.
	var builds []func()
	for _, controller := range c.addonControllers(names) {
		var run addon.Run
		builds = append(builds, func() { run = controller.build(api) })
		late := func(ctx context.Context, report func(error)) error { return run(ctx, report) }
		if c.shared() {
			late = election.Whenever(late)
		}
		components = append(components, supervise.Component{Name: controller.name, Quiet: true, After: after, Run: late})
	}
	if c.shared() {
		components = append(components, supervise.Component{Name: "add-on election", Quiet: true, After: after, Run: election.Run})
	}
	others := hooks.Informers
	hooks.Informers = func(factory informers.SharedInformerFactory) {
		others(factory)
		api.Informers, source.Nodes, source.Pods = factory, factory.Core().V1().Nodes().Lister(), factory.Core().V1().Pods().Lister()
		for _, build := range builds {
			build()
		}
	}
	return components, nil
}

func (o Options) staticObjects(client dynamic.Interface) *builtin.Static {
	static := &builtin.Static{Client: client, Enabled: map[string]bool{"nodes": true, "helm": !o.Server.DisableHelm}}
	for _, name := range []string{"local-storage", "metrics-server", "traefik"} {
		static.Enabled[name] = o.Cluster.Enabled(name)
	}
	if o.Server.GatewayAPI {
		static.GatewayCRDs = payload.GatewayCRDs
	}
	return static
}

type addonController struct {
	name  string
	build func(addon.API) addon.Run
}

func (o Options) addonControllers(names metadata.Interface) []addonController {
	nodePorts, _ := utilnet.ParsePortRange(o.Server.NodePortRange) // it was parsed as a setting
	// These two run even when disabled, to take back what they gave.
	all := []addonController{
		{"load balancers", func(api addon.API) addon.Run {
			return balancer.New(api, balancer.Options{Disabled: !o.Cluster.Enabled("servicelb"), Reserved: o.ownPorts(), OwnProxy: o.Cluster.DisableKubeProxy})
		}},
		{"routes", func(api addon.API) addon.Run {
			return routes.New(api, routes.Options{
				Disabled: !o.Cluster.Enabled("traefik"), TrustedProxies: o.Server.TrustedProxies, Metadata: names,
				Reserved: func(port int32) bool {
					return nodePorts.Contains(int(port)) || slices.Contains(o.ownPorts(), balancer.Port{Protocol: corev1.ProtocolTCP, Number: port})
				},
			})
		}},
	}
	if o.Cluster.Enabled("local-storage") {
		all = append(all, addonController{"storage", func(api addon.API) addon.Run { return storage.New(api, o.Server.LocalStoragePath) }})
	}
	if o.Cluster.EnforcesPolicy() {
		all = append(all, addonController{"policy peers", peerpods.New})
	}
	if !o.Server.DisableHelm {
		all = append(all, addonController{"helm", func(api addon.API) addon.Run {
			return helm.New(api, helm.Options{Kubeconfig: kubeconfigFile(clientSkerry), StaticDir: o.DataDir.Join("server", "static")})
		}})
	}
	return all
}

// ownPorts are those that no Service or Gateway may take from a node.
func (o Options) ownPorts() (ports []balancer.Port) {
	for protocol, numbers := range map[corev1.Protocol][]int32{
		corev1.ProtocolTCP: {int32(o.Server.Port), gossip.Port, wire.PeerPort, wire.EtcdClientPort, wire.EtcdPeerPort, wire.DNSPort, 10250, 10256, 10257, 10259},
		corev1.ProtocolUDP: {gossip.Port, 8472},
	} {
		for _, number := range numbers {
			ports = append(ports, balancer.Port{Protocol: protocol, Number: number})
		}
	}
	if o.Cluster.FlannelBackend == "wireguard-native" {
		ports = append(ports, balancer.Port{Protocol: corev1.ProtocolUDP, Number: 51820}, balancer.Port{Protocol: corev1.ProtocolUDP, Number: 51821})
	}
	return ports
}
