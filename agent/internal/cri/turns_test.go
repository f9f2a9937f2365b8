package cri

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, start := make(Turns, 1), &runtimeapi.StartContainerRequest{}
		take := func(request any, wantWait time.Duration) func() {
			t.Helper()
			began := time.Now()
			done, err := turns.take(t.Context(), request)
			if waited := time.Since(began); err != nil || waited != wantWait {
				t.Fatalf("%T waited %s, want %s: %v", request, waited, wantWait, err)
			}
			return done
		}

		take(start, 0)()
		hung := take(start, 0)
		take(&runtimeapi.StopContainerRequest{}, 0)()
		take(&runtimeapi.ListContainersRequest{}, 0)()
		take(start, longestTurn)

		hung() // its turn has passed to the last call, which keeps it
		ctx, cancel := context.WithTimeout(t.Context(), longestTurn/2)
		defer cancel()
		if _, err := turns.take(ctx, start); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a call whose caller gave up while it waited: %v", err)
		}
	})
}
