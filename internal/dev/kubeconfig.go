package dev

import (
	"fmt"
	"net/url"
	"os"
	"strconv"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skerry/internal/atomicfile"
	"skerry/internal/paths"
)

func apiURL(s state) string { return fmt.Sprintf("https://127.0.0.1:%d", s.Port) }

// readAdmin returns the server and credentials that a kubeconfig selects.
func readAdmin(path string) (*clientcmdapi.Cluster, *clientcmdapi.AuthInfo, error) {
	config, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return nil, nil, err
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil || config.Clusters[current.Cluster] == nil || config.AuthInfos[current.AuthInfo] == nil {
		return nil, nil, fmt.Errorf("%s has no usable context", path)
	}
	return config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo], nil
}

// apiAddress tells, inside the server's host, where the API listens.
func apiAddress() (string, error) {
	cluster, _, err := readAdmin(paths.Kubeconfig)
	if err != nil {
		return "", err
	}
	server, err := url.Parse(cluster.Server)
	if err != nil {
		return "", err
	}
	return server.Host, nil
}

// writeKubeconfig gives the admin's credentials to the user who ran the command.
func (c *Cluster) writeKubeconfig() error {
	unlock, err := c.lock()
	if err != nil {
		return err
	}
	defer unlock()
	s, err := readState(c.file(stateFile))
	if err != nil {
		return err
	}
	server, err := c.host(serverName)
	if err != nil {
		return err
	}
	cluster, admin, err := readAdmin(server.Path(paths.Kubeconfig))
	if err != nil {
		return err
	}
	cluster.Server = apiURL(s)
	name := "dev-" + c.name
	data, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: admin},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	if err := atomicfile.Write(c.file(kubeconfigFile), data, 0o600); err != nil {
		return err
	}
	uid, err := strconv.Atoi(os.Getenv("SUDO_UID"))
	if err != nil {
		return nil // not under sudo
	}
	return os.Chown(c.file(kubeconfigFile), uid, -1)
}
