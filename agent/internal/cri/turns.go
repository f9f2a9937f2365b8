package cri

import (
	"context"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A call that hangs, as in another CNI's plugin, holds others up for no longer than this.
const longestTurn = 3 * time.Second

// Turns limits how many pods the runtime builds or takes down at once. More
// would end no sooner, and each blocks threads, whose stacks Go never frees.
type Turns chan struct{}

// NewTurns has enough turns to keep the machine's cores busy.
func NewTurns() Turns { return make(Turns, 2+2*runtime.NumCPU()) }

func (t Turns) limit(next grpc.UnaryHandler) grpc.UnaryHandler {
	return func(ctx context.Context, request any) (any, error) {
		done, err := t.take(ctx, request)
		if err != nil {
			return nil, err
		}
		defer done()
		return next(ctx, request)
	}
}

// take waits for a turn if the request needs one. Stopping a container needs
// none: that is mostly a wait for its grace period.
func (t Turns) take(ctx context.Context, request any) (done func(), err error) {
	switch request.(type) {
	case *runtimeapi.RunPodSandboxRequest, *runtimeapi.StopPodSandboxRequest, *runtimeapi.RemovePodSandboxRequest,
		*runtimeapi.CreateContainerRequest, *runtimeapi.StartContainerRequest, *runtimeapi.RemoveContainerRequest:
	default:
		return func() {}, nil
	}
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	release := sync.OnceFunc(func() { <-t })
	timer := time.AfterFunc(longestTurn, release)
	return func() {
		timer.Stop()
		release()
	}, nil
}
