// Package server is the control role: the datastore, upstream's control
// plane, and the cluster's credentials.
package server

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"

	"skerry/datastore"
	"skerry/embed/apiserver"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/server/internal/egress"
	"skerry/server/internal/encryption"
	"skerry/server/internal/keyring"
	"skerry/server/internal/pki"
	"skerry/server/internal/servers"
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

// control is the state of a control process.
type control struct {
	Options
	store  datastore.Store
	etcd   *datastore.Etcd // the store, if it is embedded etcd
	client *datastore.Client
	api    kubernetes.Interface

	keys      *keyring.Keeper
	authority *pki.Authority
	trust     string // trustOf the ring that authority is from
	servers   *servers.Registry
	followers []supervise.Trigger
	tunnels   *egress.Tunnels
	epoch     string
	lineage   atomic.Pointer[string]
	tokensMu  sync.Mutex // held while the token files are written
}

// Run is the control process. It needs the keys that Prepare stores.
func Run(ctx context.Context, o Options) (err error) {
	c := &control{Options: o, store: o.newStore(), epoch: rand.Text()}
	c.etcd, _ = c.store.(*datastore.Etcd)
	if c.client, err = datastore.Connect(c.store.Access()); err != nil {
		return supervise.BadSettings(health.Problemf("correct the datastore's TLS settings", "%w", err))
	}
	defer c.client.Close()
	if err := c.openMembership(); err != nil {
		return err
	}
	components, err := c.components()
	if err != nil {
		return err
	}
	group := supervise.NewGroup(components...)
	stop, err := group.ServeStatus(paths.ControlSocket)
	if err != nil {
		return err
	}
	defer stop()
	return group.Run(ctx, func() {})
}

// ownClient reaches this server's API as Skerry itself.
func ownClient() (*http.Client, kubernetes.Interface, error) {
	// For all of the process's clients. The default leaves an expired certificate in use for five minutes.
	transport.CertCallbackRefreshDuration = 10 * time.Second
	access, err := clientcmd.BuildConfigFromFlags("", kubeconfigFile(clientSkerry))
	if err != nil {
		return nil, nil, err
	}
	access.QPS = -1
	web, err := rest.HTTPClientFor(access)
	if err != nil {
		return nil, nil, err
	}
	client, err := kubernetes.NewForConfigAndClient(access, web)
	return web, client, err
}

func (c *control) components() ([]supervise.Component, error) {
	web, client, err := ownClient()
	if err != nil {
		return nil, err
	}
	c.api = client
	args, err := c.apiServerArgs()
	if err != nil {
		return nil, err
	}
	api, err := apiserver.New(args)
	if err != nil {
		return nil, err
	}
	controllers, err := c.controllersOrChild(web, api.Informers)
	if err != nil {
		return nil, err
	}
	gate, hooks, forNodes := c.serveNodes()
	hooks.Store = c.client
	hooks.Secrets = func(next value.Transformer) value.Transformer {
		return encryption.Transformer{Keys: func() keyring.Secrets { return c.keys.Ring().Secrets }, Next: next}
	}
	addons, err := c.addons(web, &hooks)
	if err != nil {
		return nil, err
	}
	rotator := encryption.Rotator{Keys: c.keys, Registry: c.servers, Secrets: client.CoreV1(), Provider: c.encryptionProvider(), Wake: c.follower()}
	return slices.Concat([]supervise.Component{
		c.datastore(gate.SetStore), c.membership(), c.certificates(),
		{
			Name: "apiserver", After: []string{"keys"},
			Run:   supervise.Blocking(func(ctx context.Context) error { return api.Run(ctx, hooks) }),
			Check: health.Probe(web, c.localURL()+"/readyz"),
		},
		{Name: "secrets encryption", Quiet: true, After: []string{"apiserver"}, Run: rotator.Run, Routes: rotator.Routes},
		c.snapshots(), c.extensionTrust(),
	}, forNodes, addons, controllers), nil
}
