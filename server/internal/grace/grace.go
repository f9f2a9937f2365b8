// Package grace keeps pods on a node that is out of reach, for as long as
// --offline-grace says. Pods get their default tolerations before they have a
// node, so it extends those once they are bound.
package grace

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

// Controller extends tolerations.
type Controller struct {
	client   kubernetes.Interface
	standard config.Grace
	wake     supervise.Trigger
	nodes    corelisters.NodeLister
	pods     corelisters.PodLister
}

// New returns a Controller that gives the standard grace to nodes with none of their own.
func New(client kubernetes.Interface, standard config.Grace) *Controller {
	return &Controller{client: client, standard: standard, wake: supervise.NewTrigger()}
}

// Watch must be called before the API server starts.
func (c *Controller) Watch(factory informers.SharedInformerFactory) {
	nodes, pods := factory.Core().V1().Nodes(), factory.Core().V1().Pods()
	c.nodes, c.pods = nodes.Lister(), pods.Lister()
	check := func(pod any) {
		if c.patchFor(pod.(*corev1.Pod)) != nil {
			c.wake.Fire()
		}
	}
	// These fail only on a stopped informer.
	_, _ = pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: check, UpdateFunc: func(_, pod any) { check(pod) }})
	_, _ = nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { c.wake.Fire() },
		UpdateFunc: func(before, after any) {
			if c.graceOf(before.(*corev1.Node)) != c.graceOf(after.(*corev1.Node)) {
				c.wake.Fire()
			}
		},
	})
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, report func(error)) error {
	return supervise.Reconcile(ctx, c.wake, time.Hour, health.WarnIfLasting(report), func(ctx context.Context) error {
		pods, err := c.pods.List(labels.Everything())
		errs := []error{err}
		for _, pod := range pods {
			if patch := c.patchFor(pod); patch != nil {
				_, err := c.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "skerry"})
				if !apierrors.IsNotFound(err) {
					errs = append(errs, err)
				}
			}
		}
		return errors.Join(errs...)
	})
}

func (c *Controller) graceOf(node *corev1.Node) config.Grace {
	if own, err := config.ParseGrace(node.Annotations[wire.GraceAnnotation]); err == nil {
		return own
	}
	return c.standard
}

// patchFor returns nil for a pod that needs no change.
func (c *Controller) patchFor(pod *corev1.Pod) []byte {
	node, err := c.nodes.Get(pod.Spec.NodeName)
	if err != nil || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	tolerations, annotation, differs := plan(pod, c.graceOf(node))
	if !differs {
		return nil
	}
	type object = map[string]any
	patch, _ := json.Marshal(object{ // API types always marshal
		"metadata": object{"uid": pod.UID, "annotations": object{extendedAnnotation: annotation}},
		"spec":     object{"tolerations": tolerations},
	})
	return patch
}
