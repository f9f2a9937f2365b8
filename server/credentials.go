package server

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"skerry/embed/apiserver"
	"skerry/internal/atomicfile"
	"skerry/internal/certs"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/wire"
	"skerry/server/internal/pki"
)

// The control plane's certificates, by the names of their files.
const (
	servingAPIServer        = "serving-kube-apiserver"
	servingLoopback         = "serving-loopback"
	clientAPIServer         = "client-kube-apiserver"
	clientAuthProxy         = "client-auth-proxy"
	clientAdmin             = "client-admin"
	clientSkerry            = "client-skerry"
	clientControllerManager = "client-controller"
	clientScheduler         = "client-scheduler"
)

const authProxyUser = "system:auth-proxy"

// Prepare makes or repairs the cluster's credentials, and returns the issuer
// for the server's own node, which thus needs no running control process.
func Prepare(o Options) (wire.Issuer, error) {
	authority, err := o.authority()
	if err != nil {
		return nil, err
	}
	if err := o.tokenFiles(authority).Prepare(o.Join.Token, o.Server.AgentToken); err != nil {
		return nil, err
	}
	if err := atomicfile.Write(egressFile, []byte(apiserver.EgressConfig), 0o600); err != nil {
		return nil, err
	}
	masters := []string{"system:masters"}
	for _, c := range []struct {
		name, ca string
		leaf     certs.Leaf
	}{
		{servingAPIServer, pki.ServerCA, certs.Leaf{User: "kube-apiserver", Hosts: o.apiHosts()}},
		{servingLoopback, pki.ServerCA, certs.Leaf{User: "localhost", Hosts: []string{"localhost", "127.0.0.1"}}},
		{clientAuthProxy, pki.RequestHeaderCA, certs.Leaf{User: authProxyUser}},
		{clientAPIServer, pki.ClientCA, certs.Leaf{User: "system:apiserver", Groups: masters}},
		{clientAdmin, pki.ClientCA, certs.Leaf{User: "system:admin", Groups: masters}},
		{clientSkerry, pki.ClientCA, certs.Leaf{User: "system:skerry", Groups: masters}},
		{clientControllerManager, pki.ClientCA, certs.Leaf{User: "system:kube-controller-manager"}},
		{clientScheduler, pki.ClientCA, certs.Leaf{User: "system:kube-scheduler"}},
	} {
		if err := authority.Ensure(c.name, c.ca, c.leaf); err != nil {
			return nil, fmt.Errorf("making the certificate %s: %w", c.name, err)
		}
	}
	for _, client := range []string{clientSkerry, clientControllerManager, clientScheduler} {
		if err := o.kubeconfigOf(client).Write(kubeconfigFile(client), 0o600); err != nil {
			return nil, err
		}
	}
	if err := o.writeAdminKubeconfig(); err != nil {
		return nil, health.Problemf("check --write-kubeconfig and --write-kubeconfig-group", "cannot write %s: %w", o.Server.Kubeconfig, err)
	}
	return authority.IssueNode, nil
}

func (o Options) authority() (*pki.Authority, error) {
	_, err := os.Stat(o.store().File())
	return pki.Open(o.tls(), errors.Is(err, fs.ErrNotExist), func() time.Time { return datadir.Now(o.DataDir) })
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

func (o Options) kubeconfigOf(client string) certs.Kubeconfig {
	return certs.Kubeconfig{URL: o.localURL(), CA: o.tls().Pair(pki.ServerCA).Cert(), Client: o.tls().Pair(client)}
}

func kubeconfigFile(client string) string {
	return filepath.Join(paths.Run, "server", client+".kubeconfig")
}

// writeAdminKubeconfig also keeps the usual path working, as a link.
func (o Options) writeAdminKubeconfig() error {
	path := o.Server.Kubeconfig
	for _, file := range []string{path, paths.Kubeconfig} {
		if err := atomicfile.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
	}
	if _, err := os.Readlink(paths.Kubeconfig); err == nil || path != paths.Kubeconfig {
		_ = os.Remove(paths.Kubeconfig) // what follows reports the reason
	}
	admin := o.kubeconfigOf(clientAdmin)
	admin.Inline = true
	if err := admin.Write(path, o.Server.KubeconfigMode); err != nil {
		return err
	}
	if err := setGroup(path, o.Server.KubeconfigGroup); err != nil || path == paths.Kubeconfig {
		return err
	}
	return os.Symlink(path, paths.Kubeconfig)
}

func setGroup(path, group string) error {
	if group == "" {
		return nil
	}
	gid, err := strconv.Atoi(group)
	if err != nil {
		found, err := user.LookupGroup(group)
		if err != nil {
			return err
		}
		gid, _ = strconv.Atoi(found.Gid)
	}
	return os.Chown(path, -1, gid)
}
