package cri

import (
	"context"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const podLabel = "io.kubernetes.pod.uid"

// LayerBytes returns, by pod UID, the size of the writable layers in the folders that count.
func LayerBytes(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, counts func(dir string) bool) (map[string]int64, error) {
	list, err := runtime.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})
	bytes := map[string]int64{}
	for _, container := range list.GetStats() {
		if layer := container.GetWritableLayer(); counts(layer.GetFsId().GetMountpoint()) {
			bytes[container.GetAttributes().GetLabels()[podLabel]] += int64(layer.GetUsedBytes().GetValue())
		}
	}
	return bytes, err
}

// KillContainers ends a pod's at once. On a full disk the runtime cannot record that, and so never confirms it.
func KillContainers(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, pod string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = eachContainer(ctx, runtime, pod, func(c *runtimeapi.Container) error {
		_, err := runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: c.Id})
		return err
	})
}

// RemoveContainers removes a pod's, with their writable layers.
func RemoveContainers(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, pod string) error {
	return eachContainer(ctx, runtime, pod, func(c *runtimeapi.Container) error {
		_, err := runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: c.Id})
		return err
	})
}

func eachContainer(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, pod string, do func(*runtimeapi.Container) error) error {
	list, err := runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: map[string]string{podLabel: pod}}})
	if err != nil {
		return err
	}
	return each(list.Containers, do)
}
