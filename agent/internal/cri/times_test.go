package cri

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The clock jumps at random between a container's attempts.
func TestLaterAttemptsSeemNewerWhateverTheClockDid(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var times Times
		var made []int64
		for range 5 {
			now := time.Unix(120+random.Int64N(1<<random.IntN(32)), 0)
			made = append(made, now.UnixNano())
			list := &runtimeapi.ListContainersResponse{}
			for _, i := range random.Perm(len(made)) {
				list.Containers = append(list.Containers, &runtimeapi.Container{
					Id: strconv.Itoa(i), CreatedAt: made[i], Metadata: &runtimeapi.ContainerMetadata{Name: "main", Attempt: uint32(i)},
				})
			}
			times.correct(nil, list, now)
			var before int64
			for i, at := range made {
				s := &runtimeapi.ContainerStatus{Id: strconv.Itoa(i), CreatedAt: at, StartedAt: at}
				times.correct(nil, &runtimeapi.ContainerStatusResponse{Status: s}, now)
				if s.CreatedAt <= before || max(s.CreatedAt, s.StartedAt) > now.UnixNano()+margin || s.FinishedAt != 0 {
					t.Fatalf("of containers made at %v, one follows %d as %v", made, before, s)
				}
				if before = s.CreatedAt; i == len(made)-1 && s.CreatedAt != at {
					t.Fatalf("the one made just now, at %d, became %v", at, s)
				}
			}
		}
		for i := range made {
			times.correct(&runtimeapi.RemoveContainerRequest{ContainerId: strconv.Itoa(i)}, nil, time.Now())
		}
		if len(times.created) > 0 {
			t.Fatalf("removed containers are remembered: %v", times.created)
		}
	}
}
