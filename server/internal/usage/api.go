package usage

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/metrics/pkg/apis/metrics"
	"k8s.io/metrics/pkg/apis/metrics/install"
)

// Group returns the API group, in every version that upstream defines for it.
func (s *Source) Group() *server.APIGroupInfo {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	group := server.NewDefaultAPIGroupInfo(metrics.GroupName, scheme, metav1.ParameterCodec, serializer.NewCodecFactory(scheme))
	for _, version := range group.PrioritizedVersions {
		group.VersionedResourcesStorageMap[version.Version] = map[string]rest.Storage{
			"nodes": view{rest.NewDefaultTableConvertor(metrics.Resource("nodes")), "nodes", &metrics.NodeMetrics{}, &metrics.NodeMetricsList{}, s.nodeMetrics},
			"pods":  view{rest.NewDefaultTableConvertor(metrics.Resource("pods")), "pods", &metrics.PodMetrics{}, &metrics.PodMetricsList{}, s.podMetrics},
		}
	}
	return &group
}

// view is a read-only resource.
type view struct {
	rest.TableConvertor
	resource   string
	item, list runtime.Object
	read       func(ctx context.Context, namespace string, want wanted) []runtime.Object
}

func (v view) New() runtime.Object     { return v.item.DeepCopyObject() }
func (v view) NewList() runtime.Object { return v.list.DeepCopyObject() }
func (v view) NamespaceScoped() bool   { return v.resource == "pods" }
func (view) GetSingularName() string   { return "" } // or `kubectl get pod` would be ambiguous
func (view) Destroy()                  {}

func (v view) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	items := v.read(ctx, request.NamespaceValue(ctx), func(o metav1.Object) bool { return o.GetName() == name })
	if len(items) == 0 {
		return nil, apierrors.NewNotFound(metrics.Resource(v.resource), name)
	}
	return items[0], nil
}

func (v view) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	list := v.NewList()
	return list, meta.SetList(list, v.read(ctx, request.NamespaceValue(ctx), func(o metav1.Object) bool {
		return (options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set(o.GetLabels()))) &&
			(options.FieldSelector == nil || options.FieldSelector.Matches(fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()}))
	}))
}
