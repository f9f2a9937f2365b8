package history

import (
	"fmt"
	"maps"
	"time"
)

func (h History) checkWatches() error {
	writes := map[string]Operation{} // by value
	for _, op := range h.Operations {
		if op.Kind != Read && !op.deletes() {
			writes[op.Value] = op
		}
	}
	for _, w := range h.Watches {
		if err := w.check(h.Operations, writes); err != nil {
			return fmt.Errorf("the watch from revision %d %w", w.From, err)
		}
	}
	return nil
}

func (w Watch) check(ops []Operation, writes map[string]Operation) error {
	state, seen := map[string]Version{}, map[Version]bool{}
	maps.Copy(state, w.Listed)
	at, lastCall := w.From, time.Duration(0)
	for _, e := range w.Events {
		if e.Revision < at || e.Revision == at && e.Key != "" {
			return fmt.Errorf("is out of order: %+v came after revision %d", e, at)
		}
		at = e.Revision
		switch write, called := writes[e.Value]; {
		case e.Key == "":
		case !called || write.Key != e.Key || write.Kind == Refused, !e.Deleted && write.Kind == Written && write.Version != e.Version:
			return fmt.Errorf("shows what was never written: %+v", e)
		case e.Deleted && state[e.Key].Value != e.Value, !e.Deleted && state[e.Key].Revision != write.Replaces:
			return fmt.Errorf("has a gap between %+v and %+v", state[e.Key], e)
		case e.Deleted:
			delete(state, e.Key)
		default:
			state[e.Key], seen[e.Version], lastCall = e.Version, true, max(lastCall, write.Call)
		}
	}
	for _, op := range ops {
		// A deletion's revision is not told, but is below that of any write called after it.
		lacksDeletion := op.Kind == Written && op.deletes() && op.Return < lastCall && state[op.Key].Revision == op.Replaces
		if lacksDeletion || w.From < op.Revision && op.Revision <= at && !seen[op.Version] {
			return fmt.Errorf("reached revision %d, but lacks: %v", at, op)
		}
	}
	return nil
}
