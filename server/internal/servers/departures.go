package servers

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"skerry/datastore"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
)

// Departures removes the servers whose Nodes were deleted.
type Departures struct {
	Registry *Registry
	Nodes    coreclient.NodeInterface
	// Etcd is nil with an external store.
	Etcd *datastore.Etcd
	// Wake must fire when the list of servers changes.
	Wake supervise.Trigger
}

// Watch must be called before the API server starts.
func (d Departures) Watch(nodes coreinformers.NodeInformer) {
	fire := func(any) { d.Wake.Fire() }
	_, _ = nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: fire, DeleteFunc: fire}) // it fails only on a stopped informer
}

// MayDelete refuses to delete the Node of a server that the quorum needs.
func (d Departures) MayDelete(ctx context.Context, node string) error {
	if !d.Registry.Has(node) {
		return nil
	}
	// A Node that goes before its server's record names it would go unnoticed.
	for _, s := range d.Registry.Known() {
		if s.Name == node && s.NodeUID == "" {
			if err := d.settle(ctx, s, false); err != nil && !errors.Is(err, datastore.ErrConflict) {
				return err
			}
		}
	}
	if d.Etcd == nil {
		return nil
	}
	return datastore.MayRemove(d.Etcd.Members(ctx), node)
}

// Run works until ctx ends.
func (d Departures) Run(ctx context.Context, report func(error)) error {
	return supervise.Reconcile(ctx, d.Wake, 10*time.Minute, health.WarnIfLasting(report), func(ctx context.Context) error {
		all, err := List(ctx, d.Registry.Store)
		errs := []error{err}
		for _, s := range all {
			errs = append(errs, d.settle(ctx, s, len(all) == 1))
		}
		return errors.Join(errs...)
	})
}

func (d Departures) settle(ctx context.Context, s Server, last bool) error {
	var uid string
	if node, err := d.Nodes.Get(ctx, s.Name, metav1.GetOptions{}); err == nil {
		uid = string(node.UID)
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	switch {
	case uid == s.NodeUID:
		return nil
	case s.NodeUID == "" || last:
		s.NodeUID = uid
		return d.Registry.Store.Put(ctx, s.entry())
	case s.Name == d.Registry.Self.Name:
		return nil // it could not see its own removal through
	}
	if d.Etcd != nil {
		if err := d.Etcd.Remove(ctx, s.Name); err != nil {
			return err
		}
		// Its kubelet may have been quick enough to register again.
		if err := d.Nodes.Delete(ctx, s.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	err := d.Registry.Store.Delete(ctx, s.entry())
	if err == nil {
		log.Infof("Node %s was deleted, so it is no longer a server", s.Name)
	}
	return err
}
