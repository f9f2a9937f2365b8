package apiserver

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/pkg/apis/core"
)

// EgressConfig must be the content of --egress-selector-config-file for
// Hooks.Egress to work. Only with a file does upstream make the selector that
// all its clients consult.
const EgressConfig = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: Direct}
`

// Egress is the API server's way into the cluster.
type Egress struct {
	Dial utilnet.DialFunc
	// NodeAddress is the address to dial for a node, in place of the node's own.
	NodeAddress func(node string) string
}

func (e *Egress) install(config *app.Config) {
	plane := &config.KubeAPIs.ControlPlane
	*plane.Generic.EgressSelector = *egressselector.NewEgressSelectorWithMap(map[egressselector.EgressType]utilnet.DialFunc{egressselector.Cluster: e.Dial})
	plane.ProxyTransport.DialContext, plane.ProxyTransport.Proxy = e.Dial, nil
	plane.Generic.RESTOptionsGetter = nodeOptions{plane.Generic.RESTOptionsGetter, e.NodeAddress}
}

// nodeOptions gives Nodes an addressedNodes storage.
type nodeOptions struct {
	generic.RESTOptionsGetter
	address func(node string) string
}

func (n nodeOptions) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := n.RESTOptionsGetter.GetRESTOptions(resource, example)
	if err != nil || resource != core.Resource("nodes") {
		return options, err
	}
	decorate := options.Decorator
	options.Decorator = func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, attrs storage.AttrFunc, trigger storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		store, destroy, err := decorate(config, prefix, key, newObject, newList, attrs, trigger, indexers)
		return addressedNodes{store, n.address}, destroy, err
	}
	return options, nil
}

// addressedNodes changes a Node's address where the API server reads the Node
// only to connect to it. No client ever sees the change.
type addressedNodes struct {
	storage.Interface
	address func(node string) string
}

func (a addressedNodes) Get(ctx context.Context, key string, options storage.GetOptions, into runtime.Object) error {
	if err := a.Interface.Get(ctx, key, options, into); err != nil {
		return err
	}
	info, _ := request.RequestInfoFrom(ctx)
	node, ok := into.(*core.Node)
	if ok && info != nil && slices.Contains([]string{"log", "exec", "attach", "portforward", "proxy"}, info.Subresource) {
		// Whichever type --kubelet-preferred-address-types puts first.
		node.Status.Addresses = nil
		for _, kind := range []core.NodeAddressType{core.NodeInternalIP, core.NodeExternalIP, core.NodeHostName} {
			node.Status.Addresses = append(node.Status.Addresses, core.NodeAddress{Type: kind, Address: a.address(node.Name)})
		}
	}
	return nil
}
