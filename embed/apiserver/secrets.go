package apiserver

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/kubernetes/pkg/apis/core"
)

// secretOptions applies Hooks.Secrets. With upstream's config file, there would
// be no telling when a server has taken up a new key.
type secretOptions struct {
	generic.RESTOptionsGetter
	wrap func(value.Transformer) value.Transformer
}

func (s secretOptions) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := s.RESTOptionsGetter.GetRESTOptions(resource, example)
	if err != nil || resource != core.Resource("secrets") {
		return options, err
	}
	config := *options.StorageConfig
	if config.Transformer == nil {
		config.Transformer = identity.NewEncryptCheckTransformer()
	}
	config.Transformer = s.wrap(config.Transformer)
	options.StorageConfig = &config
	return options, nil
}
