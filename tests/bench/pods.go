package main

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"skerry/tests/harness"
)

const manyPods = 50

var burstPods = metav1.ListOptions{LabelSelector: "app=burst"}

// runPods creates pods for the scheduler to place, and returns once all are ready.
func (s *server) runPods(ctx context.Context, count int) error {
	ctx, cancel := context.WithTimeout(ctx, 2*harness.Patience)
	defer cancel()
	pods := s.client.CoreV1().Pods(metav1.NamespaceDefault)
	before, err := pods.List(ctx, burstPods)
	if err != nil {
		return err
	}
	// Polling would take CPU from the pods.
	changes, err := pods.Watch(ctx, metav1.ListOptions{LabelSelector: burstPods.LabelSelector, ResourceVersion: before.ResourceVersion})
	if err != nil {
		return err
	}
	defer changes.Stop()
	var creating errgroup.Group
	creating.Go(func() error {
		for i := range count {
			pod := harness.Pod("burst", "serve")
			pod.Name = fmt.Sprint("burst-", i)
			if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
				cancel()
				return err
			}
		}
		return nil
	})
	ready := map[string]bool{}
	for change := range changes.ResultChan() {
		if change.Type == watch.Error {
			return errors.Join(apierrors.FromObject(change.Object), creating.Wait())
		}
		if pod, ok := change.Object.(*corev1.Pod); ok && harness.IsReady(pod) {
			if ready[pod.Name] = true; len(ready) == count {
				break
			}
		}
	}
	if err := creating.Wait(); err != nil || len(ready) == count {
		return err
	}
	return fmt.Errorf("gave up with %d of %d pods ready", len(ready), count)
}

// deletePods returns once those of runPods have stopped and are gone.
func (s *server) deletePods(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*harness.Patience)
	defer cancel()
	pods := s.client.CoreV1().Pods(metav1.NamespaceDefault)
	if err := pods.DeleteCollection(ctx, metav1.DeleteOptions{}, burstPods); err != nil {
		return err
	}
	return poll(ctx, "the pods to go", func() error {
		left, err := pods.List(ctx, burstPods)
		if err == nil && len(left.Items) > 0 {
			_ = sleep(ctx, 10*pollInterval) // poll notices if ctx ended
			err = fmt.Errorf("%d are left", len(left.Items))
		}
		return err
	})
}
