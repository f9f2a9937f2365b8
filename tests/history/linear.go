package history

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// searchLimit is reached only by a bad history, where every order must be tried.
const searchLimit = time.Minute

// register is one key of a store that never fails.
var register = porcupine.Model{
	Init: func() any { return Version{} },
	Step: func(state, input, _ any) (bool, any) {
		now, op := state.(Version), input.(Operation)
		switch {
		case op.Kind == Read:
			return op.Version == now, now
		case op.Replaces != now.Revision:
			return op.Kind != Written, now
		}
		return op.Kind != Refused, op.Version
	},
}

func (h History) checkLinearizable() error {
	byKey := map[string][]porcupine.Operation{}
	for _, op := range h.settled() {
		end := int64(op.Return)
		if op.Kind == Unknown {
			end = math.MaxInt64 // put last, it is as good as never done
		}
		byKey[op.Key] = append(byKey[op.Key], porcupine.Operation{Input: op, Call: int64(op.Call), Return: end})
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if result, info := porcupine.CheckOperationsVerbose(register, byKey[key], searchLimit); result != porcupine.Ok {
			return fmt.Errorf("the history of %s is not linearizable (%s) near:\n%s", key, result, nearFault(byKey[key], info))
		}
	}
	return nil
}

// settled gives each unknown write the revision at which its value was read, and
// drops it if there is none. That loses nothing: a value can be replaced only by a
// client that has read it, and the last one is read at the end.
func (h History) settled() (ops []Operation) {
	read := map[string]int64{}
	for _, op := range h.Operations {
		if op.Kind == Read {
			read[op.Value] = op.Revision
		}
	}
	for _, op := range h.Operations {
		if op.Kind == Unknown && !op.deletes() {
			if op.Revision = read[op.Value]; op.Revision == 0 {
				continue
			}
		}
		ops = append(ops, op)
	}
	return ops
}

// nearFault lists the operations around the first that the longest valid order lacks.
func nearFault(ops []porcupine.Operation, info porcupine.LinearizationInfo) string {
	placed := map[int]bool{}
	for _, orders := range info.PartialLinearizations() {
		for _, order := range orders {
			for _, i := range order {
				placed[i] = true
			}
		}
	}
	first := 0
	for placed[first] {
		first++
	}
	var lines []string
	for _, op := range ops[max(0, first-10):min(len(ops), first+10)] {
		lines = append(lines, fmt.Sprint(op.Input))
	}
	return strings.Join(lines, "\n")
}

// checkRevisions wants revisions to rise with time across all keys, and none used twice.
func (h History) checkRevisions() error {
	writes := slices.DeleteFunc(h.settled(), func(op Operation) bool { return op.Kind == Read || op.Revision == 0 })
	slices.SortFunc(writes, func(a, b Operation) int { return cmp.Compare(a.Revision, b.Revision) })
	var latest Operation // of those with a lower revision, the last to be called
	for i, op := range writes {
		switch {
		case i > 0 && op.Revision == writes[i-1].Revision:
			return fmt.Errorf("a revision was used twice:\n%v\n%v", writes[i-1], op)
		case op.Kind == Written && op.Return < latest.Call:
			return fmt.Errorf("revisions went back:\n%v\n%v", op, latest)
		case op.Call > latest.Call:
			latest = op
		}
	}
	return nil
}
