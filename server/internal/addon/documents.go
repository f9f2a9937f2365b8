package addon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"skerry/internal/wire"
)

// Documents publishes what nodes need and may not read at its source.
type Documents struct {
	// Informer must be run. A controller that follows it repairs its documents.
	Informer cache.SharedIndexInformer
	client   coreclient.ConfigMapInterface
}

// NewDocuments returns Documents whose informer has not started.
func NewDocuments(client kubernetes.Interface) *Documents {
	return &Documents{coreinformers.NewConfigMapInformer(client, wire.SystemNamespace, 0, nil), client.CoreV1().ConfigMaps(wire.SystemNamespace)}
}

// Publish makes a kind's documents be exactly those given, by node.
func Publish[T any](ctx context.Context, d *Documents, kind string, byNode map[string]T) error {
	stale := map[string]*corev1.ConfigMap{}
	for _, item := range d.Informer.GetStore().List() {
		if document := item.(*corev1.ConfigMap); document.Labels[wire.DocumentLabel] == kind {
			stale[document.Name] = document
		}
	}
	var errs []error
	for node, content := range byNode {
		name := wire.DocumentName(kind, node)
		text, err := json.Marshal(content)
		if old := stale[name]; err == nil && (old == nil || old.Data[wire.DocumentKey] != string(text)) {
			err = d.write(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{wire.DocumentLabel: kind}},
				Data:       map[string]string{wire.DocumentKey: string(text)},
			})
		}
		if delete(stale, name); err != nil {
			errs = append(errs, fmt.Errorf("cannot publish %s/%s: %w", wire.SystemNamespace, name, err))
		}
	}
	for name := range stale {
		errs = append(errs, Settled(d.client.Delete(ctx, name, metav1.DeleteOptions{})))
	}
	return errors.Join(errs...)
}

func (d *Documents) write(ctx context.Context, document *corev1.ConfigMap) error {
	_, err := d.client.Update(ctx, document, metav1.UpdateOptions{FieldManager: Manager})
	if apierrors.IsNotFound(err) {
		_, err = d.client.Create(ctx, document, metav1.CreateOptions{FieldManager: Manager})
	}
	return err
}
