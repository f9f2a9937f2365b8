package dev

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skerry/internal/atomicfile"
	"skerry/internal/health"
	"skerry/internal/paths"
)

func apiURL(s state) string { return fmt.Sprintf("https://127.0.0.1:%d", s.Port) }

// context names the cluster's entries in a kubeconfig.
func (c *Cluster) context() string { return "skerry-" + c.name }

// access is a server and the credentials for it.
type access struct {
	cluster *clientcmdapi.Cluster
	user    *clientcmdapi.AuthInfo
}

// readAccess returns what a kubeconfig selects.
func readAccess(path string) (access, error) {
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return access{}, err
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil || config.Clusters[current.Cluster] == nil || config.AuthInfos[current.AuthInfo] == nil {
		return access{}, fmt.Errorf("%s has no usable context", path)
	}
	return access{config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo]}, nil
}

// addTo keeps a context that is there, since the user may have chosen a namespace.
func (a access) addTo(config *clientcmdapi.Config, name string) {
	config.Clusters[name], config.AuthInfos[name] = a.cluster, a.user
	if config.Contexts[name] == nil {
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
}

// apiAddress tells from the server's own kubeconfig where the API listens.
func apiAddress(kubeconfig string) (string, error) {
	admin, err := readAccess(kubeconfig)
	if err != nil {
		return "", err
	}
	server, err := url.Parse(admin.cluster.Server)
	if err != nil {
		return "", err
	}
	return server.Host, nil
}

// Kubeconfig returns the admin's kubeconfig.
func (c *Cluster) Kubeconfig() ([]byte, error) {
	if _, err := c.state(); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(c.file(kubeconfigFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = health.Problemf("run "+c.command("up"), "the dev cluster %s has never been ready, and has no kubeconfig", c.name)
	}
	return data, err
}

// writeKubeconfig gives the admin's credentials to the user who ran the command,
// and renews the merged copies.
func (c *Cluster) writeKubeconfig(s *state) error {
	server, err := c.host(serverName)
	if err != nil {
		return err
	}
	admin, err := readAccess(server.Path(paths.Kubeconfig))
	if err != nil {
		return err
	}
	admin.cluster.Server = apiURL(*s)
	config := clientcmdapi.NewConfig()
	admin.addTo(config, c.context())
	config.CurrentContext = c.context()
	data, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(c.file(kubeconfigFile), data, 0o600); err != nil {
		return err
	}
	for i := range s.Merges {
		s.Merges[i].renew(c.context(), admin)
	}
	if user := invoker(); user.uid != 0 {
		return os.Chown(c.file(kubeconfigFile), user.uid, -1)
	}
	return nil
}
