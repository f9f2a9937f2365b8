package supervise

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"
)

type journal struct {
	mu     sync.Mutex
	events []string
}

func (j *journal) add(event string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, event)
}

func (j *journal) component(name string, after ...string) Component {
	return Component{Name: name, After: after, Run: func(ctx context.Context, report func(error)) error {
		j.add("start " + name)
		report(nil)
		<-ctx.Done()
		j.add("stop " + name)
		return nil
	}}
}

func TestGroupStartsInOrderAndStopsInReverse(t *testing.T) {
	var j journal
	ctx, cancel := context.WithCancel(t.Context())
	err := NewGroup(j.component("a"), j.component("b", "a", "disabled"), j.component("c", "b")).Run(ctx, cancel)
	if want := []string{"start a", "start b", "start c", "stop c", "stop b", "stop a"}; err != nil || !slices.Equal(j.events, want) {
		t.Errorf("got %v and %v, want %v", err, j.events, want)
	}
}

func TestGroupStopsAfterAFailedStart(t *testing.T) {
	var j journal
	broken := errors.New("broken")
	failing := Component{Name: "b", After: []string{"a"}, Run: Blocking(func(context.Context) error { return BadSettings(broken) })}
	group := NewGroup(j.component("a"), failing, j.component("c", "b"))
	err := group.Run(t.Context(), func() { t.Error("ready was called") })
	if !errors.Is(err, broken) || !errors.Is(err, ErrBadSettings) || !slices.Equal(j.events, []string{"start a", "stop a"}) {
		t.Errorf("got %v and %v", err, j.events)
	}
	if cause := group.Known().Components[2].Cause; cause != "waiting for b" {
		t.Errorf("c's cause is %q", cause)
	}
}

func TestBackoffGrowsWithinItsBounds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		low := time.Duration(1+random.IntN(1000)) * time.Millisecond
		b := Backoff{Min: low, Max: low * time.Duration(1+random.IntN(100))}
		var last time.Duration
		for range 10 {
			if last = b.Next(); last < b.Min*3/4 || last > b.Max {
				t.Fatalf("%v is outside %+v", last, b)
			}
		}
		if b.Reset(); last < b.Max*3/4 || b.Next() > b.Min {
			t.Fatalf("%+v did not reach its maximum, or did not reset", b)
		}
	}
}
