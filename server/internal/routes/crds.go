package routes

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	api "sigs.k8s.io/gateway-api/apis/v1"

	"skerry/internal/supervise"
	"skerry/server/internal/addon"
)

const (
	gatewayClasses  = "gatewayclasses"
	gateways        = "gateways"
	httpRoutes      = "httproutes"
	grpcRoutes      = "grpcroutes"
	referenceGrants = "referencegrants"
)

// gatewayAPI follows those of its resources whose CRDs are installed, by whomever.
type gatewayAPI struct {
	client  dynamic.Interface
	crds    cache.Store
	wake    supervise.Trigger
	watches map[string]*watch
	// hasClass is set once the class skerry has been seen or made.
	hasClass bool
}

type watch struct {
	dynamic.NamespaceableResourceInterface
	version  string
	informer cache.SharedIndexInformer
	stop     context.CancelFunc
}

// follow returns an error until all that is installed has been listed: a table
// from a part would drop routes that work.
func (g *gatewayAPI) follow(ctx context.Context) error {
	var errs []error
	for _, name := range []string{gatewayClasses, gateways, httpRoutes, grpcRoutes, referenceGrants} {
		_, installed, _ := g.crds.GetByKey(name + "." + api.GroupName)
		switch w := g.watches[name]; {
		case !installed && w != nil:
			w.stop()
			delete(g.watches, name)
			g.hasClass = g.hasClass && name != gatewayClasses
		case installed && w == nil:
			errs = append(errs, g.begin(ctx, name))
		}
	}
	return errors.Join(errs...)
}

func (g *gatewayAPI) begin(ctx context.Context, name string) (err error) {
	for _, version := range []string{"v1", "v1beta1", "v1alpha2"} { // older releases of the CRDs lack v1
		resource := schema.GroupVersionResource{Group: api.GroupName, Version: version, Resource: name}
		if _, err = g.client.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return err
		}
		watching, stop := context.WithCancel(ctx)
		informer := dynamicinformer.NewFilteredDynamicInformer(g.client, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
		synced := g.wake.Follow(informer)
		go informer.RunWithContext(watching)
		g.watches[name] = &watch{g.client.Resource(resource), version, informer, stop}
		if !synced(ctx) {
			return ctx.Err()
		}
		return nil
	}
	return err
}

// ensureClass makes the class skerry, once for each run.
func (g *gatewayAPI) ensureClass(ctx context.Context) error {
	w := g.watches[gatewayClasses]
	if w == nil || g.hasClass {
		return nil
	}
	_, err := w.Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": api.GroupName + "/" + w.version, "kind": "GatewayClass",
		"metadata": map[string]any{"name": "skerry"}, "spec": map[string]any{"controllerName": gatewayController},
	}}, metav1.CreateOptions{FieldManager: addon.Manager})
	if g.hasClass = err == nil || apierrors.IsAlreadyExists(err); g.hasClass {
		return nil
	}
	return err
}

// read returns copies of the objects, and a function that stores the statuses that have changed since.
func (g *gatewayAPI) read() (objects gatewayObjects, save func(context.Context) error) {
	var saves []func(context.Context) error
	objects = gatewayObjects{
		classes:  list[api.GatewayClass](g.watches[gatewayClasses], &saves),
		gateways: list[api.Gateway](g.watches[gateways], &saves),
		http:     list[api.HTTPRoute](g.watches[httpRoutes], &saves),
		grpc:     list[api.GRPCRoute](g.watches[grpcRoutes], &saves),
		grants:   list[api.ReferenceGrant](g.watches[referenceGrants], &saves),
	}
	return objects, func(ctx context.Context) (err error) {
		for _, save := range slices.Backward(saves) { // once a Gateway counts a route, the route says so too
			err = errors.Join(err, addon.Settled(save(ctx)))
		}
		return err
	}
}

func list[T any, P interface {
	*T
	metav1.Object
	runtime.Object
}](w *watch, saves *[]func(context.Context) error) (all []P) {
	if w == nil {
		return nil
	}
	for _, item := range w.informer.GetStore().List() {
		object := P(new(T))
		if runtime.DefaultUnstructuredConverter.FromUnstructured(item.(*unstructured.Unstructured).Object, object) != nil {
			continue // its CRD has checked it, so this is of a release that we cannot know
		}
		before := object.DeepCopyObject()
		all, *saves = append(all, object), append(*saves, func(ctx context.Context) error {
			if equality.Semantic.DeepEqual(before, object) {
				return nil
			}
			content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
			if err == nil {
				_, err = w.Namespace(object.GetNamespace()).UpdateStatus(ctx, &unstructured.Unstructured{Object: content}, metav1.UpdateOptions{FieldManager: addon.Manager})
			}
			return err
		})
	}
	return addon.Sorted(all)
}
