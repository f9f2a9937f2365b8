package datastore

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// membersOf reads one letter for each member: a voter that is up (v) or down (x),
// or a learner that is up (l) or down (k). Their names are m0, m1 and so on.
func membersOf(states string) (members []Member) {
	for i, state := range states {
		members = append(members, Member{Name: fmt.Sprint("m", i), Learner: state == 'l' || state == 'k', Reachable: state == 'v' || state == 'l'})
	}
	return members
}

func TestMayRemove(t *testing.T) {
	for states, refusal := range map[string]string{
		"v": "", "vv": "", "vvv": "", "xvv": "", "vvvx": "", "xvvvx": "", "lvx": "",
		"vx":    "only 0 of the other 1 are up",
		"vvx":   "bring back m2,",
		"vvxll": "only 1 of the other 2 are up",
		"vvvxx": "bring back m3 and m4,",
	} {
		err := MayRemove(membersOf(states), "m0")
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("removing the first of %s: got %v, want %q", states, err, refusal)
		}
	}
}

func TestMayRemoveKeepsEveryQuorum(t *testing.T) {
	hasQuorum := func(states string) bool { return strings.Count(states, "v") > strings.Count(states, "x") }
	for all := []string{""}; len(all[0]) <= 6; all = all[1:] {
		states := all[0]
		all = append(all, states+"v", states+"x", states+"l", states+"k")
		members := membersOf(states)
		if err := MayRemove(members, "an agent"); err != nil {
			t.Fatalf("%s: removing a node that is no member: %v", states, err)
		}
		for i, m := range members {
			rest := states[:i] + states[i+1:]
			allowed := MayRemove(members, m.Name) == nil
			if want := m.Learner || hasQuorum(rest) || !strings.ContainsAny(rest, "vx"); allowed != want {
				t.Fatalf("%s: removing %s is allowed=%t", states, m.Name, allowed)
			}
			if !m.Reachable && hasQuorum(states) && !allowed {
				t.Fatalf("%s: a working cluster cannot drop %s, which is down", states, m.Name)
			}
			reversed := slices.Clone(members)
			if slices.Reverse(reversed); (MayRemove(reversed, m.Name) == nil) != allowed {
				t.Fatalf("%s: removing %s depends on the order", states, m.Name)
			}
		}
	}
}
