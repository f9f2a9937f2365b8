package history

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// op lasts from at until just before the next whole number.
func op(at time.Duration, kind Kind, key string, replaces, revision int64, value string) Operation {
	return Operation{Kind: kind, Key: key, Replaces: replaces, Version: Version{revision, value}, Call: 10 * at, Return: 10*at + 9}
}

func read(at time.Duration, revision int64, value string) Operation {
	return op(at, Read, "a", 0, revision, value)
}

func expectFault(t *testing.T, h History, want string) {
	t.Helper()
	if err := h.Check(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestOperations(t *testing.T) {
	const illegal = "not linearizable"
	second, unknown := op(2, Written, "a", 1, 2, "y"), op(2, Unknown, "a", 1, 0, "y")
	// Each follows the creation of a=x at revision 1.
	for name, test := range map[string]struct {
		ops  []Operation
		want string
	}{
		"old and new read during a write":   {[]Operation{second, read(2, 2, "y"), read(2, 1, "x")}, ""},
		"an unknown write never done":       {[]Operation{unknown, read(3, 1, "x")}, ""},
		"an unknown write done late":        {[]Operation{unknown, read(3, 1, "x"), read(4, 2, "y")}, ""},
		"an unknown write causes a refusal": {[]Operation{unknown, op(3, Refused, "a", 1, 0, "z"), read(4, 2, "y")}, ""},
		"an unknown deletion never done":    {[]Operation{op(2, Unknown, "a", 1, 0, ""), read(3, 1, "x")}, ""},
		"an unknown deletion done late":     {[]Operation{op(2, Unknown, "a", 1, 0, ""), read(3, 1, "x"), read(4, 0, "")}, ""},

		"a stale read":                {[]Operation{second, read(3, 1, "x"), read(4, 2, "y")}, illegal},
		"a lost write":                {[]Operation{read(2, 0, "")}, illegal},
		"a lost deletion":             {[]Operation{op(2, Written, "a", 1, 0, ""), read(3, 1, "x")}, illegal},
		"a value from nowhere":        {[]Operation{read(2, 2, "y")}, illegal},
		"a changed revision":          {[]Operation{read(2, 2, "x")}, illegal},
		"two winners":                 {[]Operation{second, op(2, Written, "a", 1, 3, "z")}, illegal},
		"a refusal with no cause":     {[]Operation{op(2, Refused, "a", 1, 0, "y")}, illegal},
		"a refused write done":        {[]Operation{op(2, Refused, "a", 0, 0, "y"), read(3, 2, "y")}, illegal},
		"an unknown write undone":     {[]Operation{unknown, read(3, 2, "y"), read(4, 1, "x")}, illegal},
		"an unknown write done early": {[]Operation{read(1, 2, "y"), unknown}, illegal},
		"an unknown write wins too":   {[]Operation{unknown, op(3, Written, "a", 1, 2, "z"), read(4, 3, "y")}, illegal},
		"a revision used twice":       {[]Operation{op(2, Written, "b", 0, 1, "y")}, "used twice"},
		"revisions go back":           {[]Operation{op(2, Written, "b", 0, 3, "y"), op(3, Written, "c", 0, 2, "z")}, "went back"},
	} {
		t.Run(name, func(t *testing.T) {
			expectFault(t, History{Operations: append([]Operation{op(1, Written, "a", 0, 1, "x")}, test.ops...)}, test.want)
		})
	}
}

func TestWatches(t *testing.T) {
	ops := []Operation{
		op(1, Written, "a", 0, 1, "x"), op(2, Written, "b", 0, 2, "y"), op(3, Written, "b", 2, 0, ""),
		op(4, Written, "a", 1, 4, "z"), op(5, Refused, "a", 1, 0, "refused"), op(6, Unknown, "a", 4, 0, "unknown"),
	}
	put := func(key string, revision int64, value string) Event {
		return Event{Key: key, Version: Version{revision, value}}
	}
	x, y, gone, z := put("a", 1, "x"), put("b", 2, "y"), Event{"b", Version{3, "y"}, true}, put("a", 4, "z")
	for name, test := range map[string]struct {
		events []Event
		want   string
	}{
		"whole":                        {[]Event{x, y, gone, z, put("", 4, ""), put("a", 5, "unknown")}, ""},
		"cut short":                    {[]Event{x, y}, ""},
		"swapped":                      {[]Event{y, x}, "out of order"},
		"repeated":                     {[]Event{x, y, y}, "out of order"},
		"an event behind its bookmark": {[]Event{x, put("", 2, ""), y}, "out of order"},
		"a bookmark past an event":     {[]Event{x, put("", 2, "")}, "lacks"},
		"a version skipped":            {[]Event{y, gone, z}, "gap"},
		"a deletion alone":             {[]Event{x, gone}, "gap"},
		"a whole life skipped":         {[]Event{x, z}, "lacks"},
		"a deletion skipped":           {[]Event{x, y, z}, "lacks"},
		"a value from nowhere":         {[]Event{put("a", 1, "other")}, "never written"},
		"another revision":             {[]Event{put("a", 2, "x")}, "never written"},
		"a refused write":              {[]Event{x, put("a", 2, "refused")}, "never written"},
	} {
		t.Run(name, func(t *testing.T) {
			expectFault(t, History{Operations: ops, Watches: []Watch{{Events: test.events}}}, test.want)
		})
	}
}

// simulate runs overlapping clients against a sound store, and hides some outcomes from them.
func simulate(random *rand.Rand) History {
	var ops []Operation
	var events []Event
	state := map[string]Version{}
	add := func(at int, o Operation) {
		o.Call, o.Return = time.Duration(10*at-random.IntN(30)), time.Duration(10*at+random.IntN(30))
		ops = append(ops, o)
	}
	const steps = 100
	for step := 10; step < steps; step++ {
		key, revision := keys[random.IntN(len(keys))], int64(step)
		add(2*step, Operation{Kind: Read, Key: key, Version: state[key]})
		write := Operation{Kind: Written, Key: key, Replaces: state[key].Revision, Version: Version{revision, fmt.Sprint(step)}}
		if write.Replaces != 0 && random.IntN(4) == 0 {
			write.Version = Version{}
		}
		switch fate := random.IntN(10); {
		case fate == 0: // lost on its way there
			write.Kind, write.Revision = Unknown, 0
		case write.deletes():
			events = append(events, Event{key, Version{revision, state[key].Value}, true})
			delete(state, key)
		default:
			events, state[key] = append(events, Event{Key: key, Version: write.Version}), write.Version
		}
		if random.IntN(10) == 0 { // or on its way back
			write.Kind, write.Revision = Unknown, 0
		}
		add(2*step+1, write)
	}
	for _, key := range keys {
		add(3*steps, Operation{Kind: Read, Key: key, Version: state[key]})
	}
	return History{Operations: ops, Watches: []Watch{{Events: events}}}
}

func TestSoundHistoriesPassUntilAnEventIsDropped(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		h := simulate(random)
		if err := h.Check(); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		w := &h.Watches[0]
		dropped := random.IntN(len(w.Events) / 2)
		w.Events = slices.Delete(w.Events, dropped, dropped+1)
		if h.Check() == nil {
			t.Errorf("seed %d: the loss of event %d went unnoticed", seed, dropped)
		}
	}
}
