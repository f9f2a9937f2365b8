// Package server is the control role: the datastore, upstream's control
// plane, and the cluster's credentials.
package server

import (
	"context"
	"net/netip"
	"slices"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/datastore"
	"skerry/embed/apiserver"
	"skerry/embed/controllermanager"
	"skerry/embed/scheduler"
	"skerry/embed/upstream"
	"skerry/internal/config"
	"skerry/internal/gctune"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/supervise"
)

// Options configure the control role.
type Options struct {
	*config.Settings
	// NodeIPs are this machine's addresses, as given or detected.
	NodeIPs []netip.Addr
}

func (o Options) localURL() string { return "https://" + o.LocalAddress().String() }

// LocalAddress is where this machine reaches its API server.
func (o Options) LocalAddress() netip.AddrPort {
	ip := o.Node.BindAddress
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	return netip.AddrPortFrom(ip, o.Server.Port)
}

// advertiseAddress is where pods reach the API server.
func (o Options) advertiseAddress() netip.Addr {
	choices := slices.Concat([]netip.Addr{o.Server.AdvertiseAddress}, o.Node.ExternalIPs, []netip.Addr{o.Node.BindAddress}, o.NodeIPs)
	return choices[slices.IndexFunc(choices, func(ip netip.Addr) bool { return ip.Is4() && ip.IsGlobalUnicast() })]
}

func (o Options) store() datastore.SQLite {
	return datastore.SQLite{Dir: o.DataDir.DB(), Socket: paths.DatastoreSocket}
}

// Run is the control process. It needs the files that Prepare writes.
func Run(ctx context.Context, o Options) error {
	components, err := o.components()
	if err != nil {
		return err
	}
	group := supervise.NewGroup(components...)
	stop, err := group.ServeStatus(paths.ControlSocket)
	if err != nil {
		return err
	}
	defer stop()
	return group.Run(ctx, gctune.Started)
}

func (o Options) components() ([]supervise.Component, error) {
	access, err := clientcmd.BuildConfigFromFlags("", kubeconfigFile(clientSkerry))
	if err != nil {
		return nil, err
	}
	access.QPS = -1
	web, err := rest.HTTPClientFor(access)
	if err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfigAndClient(access, web)
	if err != nil {
		return nil, err
	}
	api, err := apiserver.New(o.apiServerArgs())
	if err != nil {
		return nil, err
	}
	hooks, forNodes, err := o.serveNodes(client)
	if err != nil {
		return nil, err
	}
	components := []supervise.Component{
		{Name: "datastore", Run: o.store().Run},
		{
			Name: "apiserver", After: []string{"datastore"},
			Run:   supervise.Blocking(func(ctx context.Context) error { return api.Run(ctx, hooks) }),
			Check: health.Probe(web, o.localURL()+"/readyz"),
		},
	}
	components = append(components, forNodes...)
	for _, c := range []struct {
		name     string
		disabled bool
		args     []string
		create   func([]string) (func(context.Context) error, error)
	}{
		{"controller-manager", o.Server.DisableControllerManager, o.controllerManagerArgs(), controllermanager.New},
		{"scheduler", o.Server.DisableScheduler, o.schedulerArgs(), scheduler.New},
	} {
		if c.disabled {
			continue
		}
		run, err := c.create(c.args)
		if err != nil {
			return nil, err
		}
		components = append(components, supervise.Component{
			Name: c.name, After: []string{"apiserver"}, Run: supervise.Blocking(run),
			Check: health.ProbeLocal(web, "https", upstream.Value(c.args, "bind-address"), upstream.Value(c.args, "secure-port"), "/healthz"),
		})
	}
	return components, nil
}
