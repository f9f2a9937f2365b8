package cri

import (
	"context"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// DiscardEvents reads the runtime's container events until it stops. With no
// reader, containerd holds each for five minutes, with its pod's whole status.
// Other readers still get every event from when they subscribe.
func DiscardEvents(ctx context.Context, runtime runtimeapi.RuntimeServiceClient) {
	events, err := runtime.GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{}, grpc.WaitForReady(true))
	for err == nil {
		_, err = events.Recv()
	}
}
