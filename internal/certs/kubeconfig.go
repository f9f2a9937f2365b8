package certs

import (
	"io/fs"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"skerry/internal/atomicfile"
)

// Kubeconfig says how to reach an API server.
type Kubeconfig struct {
	URL    string
	CA     string // a file
	Client Pair
	// Inline copies the files' content in, so that the kubeconfig can travel.
	// Otherwise clients follow the files as they are renewed.
	Inline bool
}

// Write stores the kubeconfig.
func (k Kubeconfig) Write(path string, mode fs.FileMode) error {
	const name = "default"
	config := api.Config{
		Clusters:       map[string]*api.Cluster{name: {Server: k.URL, CertificateAuthority: k.CA}},
		AuthInfos:      map[string]*api.AuthInfo{name: {ClientCertificate: k.Client.Cert(), ClientKey: k.Client.Key()}},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
	if k.Inline {
		if err := api.FlattenConfig(&config); err != nil {
			return err
		}
	}
	text, err := clientcmd.Write(config)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, mode)
}
