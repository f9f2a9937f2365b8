package cri

import (
	"context"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestOnlyANewPodIsRefreshed(t *testing.T) {
	for attempt, want := range []bool{true, false} {
		refreshed := false
		i := Interceptor{Refresh: func(context.Context, string) error { refreshed = true; return nil }}
		request := &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Attempt: uint32(attempt)}}}
		_, err := i.Intercept(t.Context(), request, nil, func(_ context.Context, r any) (any, error) { return r, nil })
		if err != nil || refreshed != want {
			t.Errorf("attempt %d: refreshed is %t, error %v", attempt, refreshed, err)
		}
	}
}
