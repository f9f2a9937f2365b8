package cri

import (
	"cmp"
	"slices"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Times keeps a clock that has gone back from misleading the kubelet. That takes
// the container made last for the current one, so it would go on seeing a dead
// one from before. Nor does it probe or collect a container of the future.
type Times struct {
	mu sync.Mutex // guards the rest
	// past stands in for times yet to come. It holds still, because each change is a write to the API.
	past int64
	// created is when containers must seem to have been made, to precede their successors.
	created map[string]int64
}

// margin also makes a container older than the kubelet, which then keeps it ready.
const margin = int64(time.Minute)

// correct changes a call's answer in place.
func (t *Times) correct(request, answer any, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if earlier := max(now.UnixNano()-margin, margin); t.past == 0 || earlier < t.past {
		t.past = earlier
	}
	passed := func(at int64) int64 {
		if at > now.UnixNano()+margin {
			return t.past
		}
		return at
	}
	created := func(id string, at int64) int64 { return cmp.Or(t.created[id], passed(at)) }
	switch a := answer.(type) {
	case *runtimeapi.ListContainersResponse:
		for _, c := range a.GetContainers() {
			c.CreatedAt = created(c.Id, c.CreatedAt)
		}
		t.order(a.GetContainers())
	case *runtimeapi.ContainerStatusResponse:
		if s := a.GetStatus(); s != nil {
			s.CreatedAt, s.StartedAt, s.FinishedAt = created(s.Id, s.CreatedAt), passed(s.StartedAt), passed(s.FinishedAt)
		}
	}
	if removed, ok := request.(*runtimeapi.RemoveContainerRequest); ok {
		delete(t.created, removed.ContainerId)
	}
}

// order makes each attempt of a container older than the next.
func (t *Times) order(containers []*runtimeapi.Container) {
	newestFirst := slices.SortedFunc(slices.Values(containers), func(a, b *runtimeapi.Container) int {
		return cmp.Compare(b.GetMetadata().GetAttempt(), a.GetMetadata().GetAttempt())
	})
	next := make(map[[2]string]int64, len(containers))
	for _, c := range newestFirst {
		of := [2]string{c.Labels[podLabel], c.GetMetadata().GetName()}
		if successor, has := next[of]; has && c.CreatedAt >= successor {
			if t.created == nil {
				t.created = map[string]int64{}
			}
			c.CreatedAt, t.created[c.Id] = successor-1, successor-1
		}
		next[of] = c.CreatedAt
	}
}
