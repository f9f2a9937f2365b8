package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry/datastore"
	"skerry/internal/admin"
	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/version"
	"skerry/internal/wire"
	"skerry/server/internal/keyring"
	"skerry/server/internal/pki"
	"skerry/server/internal/servers"
)

// The control plane's certificates, by the names of their files.
const (
	servingAPIServer        = "serving-kube-apiserver"
	servingLoopback         = "serving-loopback"
	servingEtcd             = "serving-etcd"
	clientAPIServer         = "client-kube-apiserver"
	clientAuthProxy         = "client-auth-proxy"
	clientAdmin             = "client-admin"
	clientSkerry            = "client-skerry"
	clientControllerManager = "client-controller"
	clientScheduler         = "client-scheduler"
	clientEtcd              = "client-etcd"
)

const authProxyUser = "system:auth-proxy"

// Prepare makes or repairs the server's credentials, and returns the issuer
// for its own node, which thus needs no running control process.
func Prepare(o Options) (wire.Issuer, error) {
	// A person may have made the folder, to put a snapshot in it, and SQLite's files are for all to read.
	if info, err := os.Stat(o.DataDir.DB()); err == nil && info.Mode().Perm()&0o077 != 0 {
		if err := os.Chmod(o.DataDir.DB(), 0o700); err != nil {
			log.Warnf("Other users may be able to read the datastore: %v", err)
		}
	}
	ring, err := o.ring()
	if err == nil {
		err = o.tokenFiles().Check(ring, o.Join.Token)
	}
	if err == nil {
		_, err = o.writeCredentials(ring)
	}
	return func(ctx context.Context, request wire.NodeRequest) (*wire.NodeCredentials, error) {
		ring, err := o.ringFile().Read() // the CAs may have been rotated since
		if err != nil {
			return nil, err
		}
		authority, err := pki.New(ring, o.now)
		if err != nil {
			return nil, err
		}
		return authority.IssueNode(ctx, request)
	}, err
}

// writeCredentials makes every file that follows from the ring.
func (o Options) writeCredentials(ring *keyring.Ring) (*pki.Authority, error) {
	authority, err := pki.New(ring, o.now)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(authority.WriteFiles(o.tls()), o.tokenFiles().Write(ring, o.Server.AgentToken)); err != nil {
		return nil, err
	}
	if _, err := o.ensureLeaves(authority); err != nil {
		return nil, err
	}
	for _, client := range []string{clientSkerry, clientControllerManager, clientScheduler} {
		if err := o.kubeconfigOf(client).Write(kubeconfigFile(client), 0o600); err != nil {
			return nil, err
		}
	}
	return authority, o.writeAdminKubeconfig()
}

type leaf struct {
	name, ca string
	certs.Leaf
}

func (o Options) leaves() []leaf {
	masters, local := []string{"system:masters"}, []string{"localhost", "127.0.0.1"}
	leaves := []leaf{
		{servingAPIServer, pki.ServerCA, certs.Leaf{User: "kube-apiserver", Hosts: o.apiHosts()}},
		{servingLoopback, pki.ServerCA, certs.Leaf{User: "localhost", Hosts: local}},
		{clientAuthProxy, pki.RequestHeaderCA, certs.Leaf{User: authProxyUser}},
		{clientAPIServer, pki.ClientCA, certs.Leaf{User: "system:apiserver", Groups: masters}},
		{clientAdmin, pki.ClientCA, certs.Leaf{User: "system:admin", Groups: masters}},
		{clientSkerry, pki.ClientCA, certs.Leaf{User: "system:skerry", Groups: masters}},
		{clientControllerManager, pki.ClientCA, certs.Leaf{User: "system:kube-controller-manager"}},
		{clientScheduler, pki.ClientCA, certs.Leaf{User: "system:kube-scheduler"}},
	}
	if !o.raft() {
		return leaves
	}
	return append(leaves,
		leaf{servingEtcd, pki.EtcdCA, certs.Leaf{User: "etcd", Hosts: append(local, datastore.EtcdName, o.newEtcd().Address.String())}},
		leaf{clientEtcd, pki.EtcdCA, certs.Leaf{User: "etcd-client"}})
}

func (o Options) ensureLeaves(authority *pki.Authority) (renewed []string, err error) {
	for _, l := range o.leaves() {
		changed, err := authority.Ensure(o.tls().Pair(l.name), l.ca, l.Leaf)
		if err != nil {
			return renewed, fmt.Errorf("making the certificate %s: %w", l.name, err)
		}
		if changed {
			renewed = append(renewed, l.name)
		}
	}
	return renewed, nil
}

// certificates renews the leaves while the server runs. Every component follows its files.
func (c *control) certificates() supervise.Component {
	certs.PublishExpiry(string(c.tls()))
	wake := supervise.NewTrigger()
	kubeconfigStale := false // only then is it written, for people edit it
	renew := func(context.Context) error {
		renewed, err := c.ensureLeaves(c.authority)
		for _, name := range renewed {
			log.Infof("Renewed the certificate %s", name)
		}
		if kubeconfigStale = kubeconfigStale || slices.Contains(renewed, clientAdmin); kubeconfigStale && err == nil {
			err = c.writeAdminKubeconfig()
			kubeconfigStale = err != nil
		}
		return health.Warning(errors.Join(err, c.authority.CheckDates(time.Now())))
	}
	return supervise.Component{
		Name: "certificates", Quiet: true,
		Run: func(ctx context.Context, report func(error)) error {
			tasks, ctx := errgroup.WithContext(ctx)
			tasks.Go(func() error { return supervise.Reconcile(ctx, wake, time.Minute, report, renew) })
			tasks.Go(func() error { return awaitLeap(ctx) })
			return tasks.Wait()
		},
		Routes: func(mux *http.ServeMux) {
			mux.Handle("POST "+certs.RenewRoute, localapi.Do(wake.Fire))
			mux.Handle("POST "+admin.RotateCARoute, localapi.Handle(c.rotateCA))
			mux.Handle("POST "+token.EntranceRoute, localapi.Handle(c.entrance))
		},
	}
}

func (c *control) rotateCA(ctx context.Context, wanted admin.CARotation) (admin.CARotation, error) {
	next, err := c.nextCAs(wanted)
	if err != nil {
		return wanted, err
	}
	return wanted, c.keys.Change(ctx, func(ring *keyring.Ring) error {
		all, err := servers.List(ctx, c.client)
		if err != nil {
			return err
		}
		if behind := servers.Behind(all, ring.Edition); len(behind) > 0 && !wanted.Force {
			return fmt.Errorf("the last change of keys is not complete: %w", servers.Awaited(behind))
		}
		if !wanted.Finish {
			return pki.Rotate(ring, next, version.Now(), wanted.Force)
		}
		if !pki.Distrust(ring) {
			return health.Problemf("run `skerry certificate rotate-ca` first", "no replaced CA is still trusted")
		}
		return nil
	})
}

func (o Options) nextCAs(wanted admin.CARotation) (pki.Set, error) {
	if wanted.Path == "" {
		next := pki.Set{CAs: map[string]keyring.CA{}}
		err := next.Complete(o.now())
		next.ServiceKey = "" // pods on nodes that are away could not renew their tokens
		return next, err
	}
	// k3s's scripts leave the files in a folder called tls.
	for _, dir := range []string{wanted.Path, filepath.Join(wanted.Path, "tls")} {
		if next, err := pki.ReadSet(pki.Dir(dir)); err != nil || len(next.CAs) > 0 || next.ServiceKey != "" {
			return next, err
		}
	}
	return pki.Set{}, health.Problemf("name the files as in server/tls, such as server-ca.crt and server-ca.key", "%s holds no CA", wanted.Path)
}

func (o Options) tls() pki.Dir { return pki.Dir(o.DataDir.ServerTLS()) }

// apiHosts lists every name by which clients may call the API server.
func (o Options) apiHosts() []string {
	hosts := []string{
		"localhost", "127.0.0.1", "::1", o.Node.Name, o.advertiseAddress().String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + o.Cluster.Domain,
	}
	for _, cidr := range o.Cluster.ServiceCIDRs {
		hosts = append(hosts, cidr.Addr().Next().String())
	}
	for _, ip := range slices.Concat(o.NodeIPs, o.Node.ExternalIPs) {
		hosts = append(hosts, ip.String())
	}
	return append(append(hosts, o.LocalAddress().Addr().String()), o.Server.TLSSANs...)
}

func kubeconfigFile(client string) string {
	return filepath.Join(paths.RunServer, client+".kubeconfig")
}
