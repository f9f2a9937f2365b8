package cri

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// maxGrace keeps a stop well inside the 90 s that systemd allows a service.
const maxGrace = 60 * time.Second

// Sandbox is a pod as the runtime sees it.
type Sandbox = runtimeapi.PodSandboxStatus

// StopPods gracefully stops the pods that match, all at once.
func StopPods(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, match func(*Sandbox) bool) error {
	list, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return err
	}
	return each(list.Items, func(item *runtimeapi.PodSandbox) error {
		status, err := runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: item.Id})
		if err == nil && match(status.Status) {
			err = stopPod(ctx, runtime, status.Status)
		}
		if err != nil {
			return fmt.Errorf("stopping pod %s/%s: %w", item.Metadata.Namespace, item.Metadata.Name, err)
		}
		return nil
	})
}

func stopPod(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, pod *Sandbox) error {
	running, err := runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		PodSandboxId: pod.Id,
		State:        &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
	}})
	if err != nil {
		return err
	}
	err = each(running.Containers, func(c *runtimeapi.Container) error {
		seconds, _ := strconv.Atoi(c.Annotations["io.kubernetes.pod.terminationGracePeriod"])
		deadline := time.Now().Add(min(time.Duration(seconds)*time.Second, maxGrace))
		hook, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		preStop(hook, runtime, pod, c)

		grace := max(int64(time.Until(deadline).Round(time.Second).Seconds()), 2) // the kubelet's minimum
		if _, err := runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: c.Id, Timeout: grace}); err != nil {
			return err
		}
		// The kubelet would take the exit code of a stop for the work's own
		// result, and so count an interrupted Job as done.
		_, err := runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: c.Id})
		return err
	})
	_, stopErr := runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.Id})
	return errors.Join(err, stopErr)
}

func each[T any](items []T, do func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = do(item) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
