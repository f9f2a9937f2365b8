// Package builtin keeps the few API objects that Skerry's nodes rely on.
package builtin

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/supervise"
)

const (
	manager        = "skerry"
	managedByLabel = "app.kubernetes.io/managed-by"
	// repairPeriod bounds how long a deleted object stays away. Applying an
	// unchanged one writes nothing.
	repairPeriod = 2 * time.Minute
)

var apply = metav1.ApplyOptions{FieldManager: manager, Force: true}

func ours() map[string]string { return map[string]string{managedByLabel: manager} }

// Objects reconciles the built-in objects.
type Objects struct {
	client  kubernetes.Interface
	cluster config.Cluster
	node    string
	nodes   corelisters.NodeLister
	wake    supervise.Trigger
}

// New returns the objects of a cluster whose server is the named node.
func New(client kubernetes.Interface, cluster config.Cluster, node string) *Objects {
	return &Objects{client: client, cluster: cluster, node: node, wake: supervise.NewTrigger()}
}

// Watch must be called before Run.
func (o *Objects) Watch(nodes coreinformers.NodeInformer) {
	o.nodes = nodes.Lister()
	// This fails only on a stopped informer.
	_, _ = nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(added any) {
			if node := added.(*corev1.Node); node.Name == o.node || awaitsNoCloud(node) || len(optionalRuntimes(node)) > 0 {
				o.wake.Fire()
			}
		},
		UpdateFunc: func(before, after any) {
			node := after.(*corev1.Node)
			if awaitsNoCloud(node) || !slices.Equal(optionalRuntimes(before.(*corev1.Node)), optionalRuntimes(node)) {
				o.wake.Fire()
			}
		},
	})
}

// Run reconciles until ctx ends. It counts as working once nodes have their
// role: a user's webhook may refuse the rest until a node has started it.
func (o *Objects) Run(ctx context.Context, report func(error)) error {
	for backoff := (supervise.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}); ; {
		_, err := o.client.RbacV1().ClusterRoleBindings().Get(ctx, nodeRoleName, metav1.GetOptions{})
		if err != nil {
			err = o.nodeRole(ctx)
		}
		if report(err); err == nil || !supervise.Sleep(ctx, backoff.Next()) {
			break
		}
	}
	return supervise.Reconcile(ctx, o.wake, repairPeriod, health.WarnIfLasting(report), func(ctx context.Context) error {
		return errors.Join(o.dns(ctx), o.nodeRole(ctx), o.runtimeClasses(ctx), o.serverLabel(ctx), o.cloudTaints(ctx))
	})
}
