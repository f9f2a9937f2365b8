// Package addon has what the add-ons' controllers share.
package addon

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

// Manager is Skerry's name as the writer of a field.
const Manager = "skerry"

// API is an add-on's way to the cluster.
type API struct {
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Informers are the API server's own, so sharing them costs no second copy.
	// They must be asked for before it starts.
	Informers informers.SharedInformerFactory
	Documents *Documents
	Events    *Events
}

// Run is a controller's work. It may be stopped and run again.
type Run = func(ctx context.Context, report func(error)) error

// Loop returns a controller that calls step whenever wake fires or one of the informers changes.
func Loop(wake supervise.Trigger, step func(context.Context) error, watched ...cache.SharedInformer) Run {
	synced := wake.Follow(watched...)
	return func(ctx context.Context, report func(error)) error {
		if report(nil); !synced(ctx) {
			return nil
		}
		return supervise.Reconcile(ctx, wake, 10*time.Minute, health.WarnIfLasting(report), step)
	}
}

// Sorted returns a lister's objects, the oldest first, so that a newcomer never displaces one.
func Sorted[T metav1.Object](objects []T, _ ...error) []T { // a cache cannot fail
	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects
}

// Settled drops the errors that mean that an object has changed, which wakes its controller anyway.
func Settled(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// IsReady reports whether a Node's Ready condition is true.
func IsReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// PublicAddresses lists where the ready ones of some nodes are reached from
// outside: at their external addresses, or else their own.
func PublicAddresses(nodes []*corev1.Node) (ips []netip.Addr) {
	for _, node := range nodes {
		own := wire.NodeAddresses(node, corev1.NodeExternalIP)
		if len(own) == 0 {
			own = wire.NodeAddresses(node, corev1.NodeInternalIP)
		}
		if IsReady(node) {
			ips = append(ips, own...)
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return slices.Compact(ips)
}

// AwaitResource waits until the API serves a custom resource, and reports whether
// it does. An informer that started sooner would back off for seconds.
func AwaitResource(ctx context.Context, client dynamic.Interface, resource schema.GroupVersionResource) bool {
	for backoff := (supervise.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}); ; {
		if _, err := client.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1}); err == nil {
			return true
		}
		if !supervise.Sleep(ctx, backoff.Next()) {
			return false
		}
	}
}
