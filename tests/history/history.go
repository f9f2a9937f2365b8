// Package history records what concurrent clients of the API saw, and checks that
// one store that never fails could have shown them the same.
//
// Every write names the revision that it replaces, and no two write the same
// value. So the versions of each key form a chain, and a gap in it shows.
package history

import (
	"errors"
	"fmt"
	"time"
)

// Version is the state of a key. A key that does not exist has the zero Version.
type Version struct {
	Revision int64
	Value    string
}

// Kind is what an Operation was, and for a write how it ended.
type Kind string

// The kinds of Operation. A read that fails is not recorded.
const (
	Read    Kind = "read"
	Written Kind = "written"
	Refused Kind = "refused"
	// Unknown is a write that may take effect at any time after its call, or never.
	Unknown Kind = "unknown"
)

// Operation is one request about one key.
type Operation struct {
	Kind Kind
	Key  string
	// Replaces is the revision that a write requires the key to have.
	Replaces int64
	// Version is what was read or written. A write of no value is a deletion.
	Version
	Call, Return time.Duration
}

func (o Operation) deletes() bool { return o.Kind != Read && o.Value == "" }

func (o Operation) String() string {
	return fmt.Sprintf("%s %s=%q at revision %d, replacing %d, from %v to %v", o.Kind, o.Key, o.Value, o.Revision, o.Replaces, o.Call, o.Return)
}

// Event is one message of a watch. A bookmark has only a revision, and a
// deletion has the value that was deleted.
type Event struct {
	Key string
	Version
	Deleted bool
}

// Watch is a list, and all that followed it however often the watch was resumed.
type Watch struct {
	From   int64
	Listed map[string]Version
	Events []Event
}

func (w Watch) reached() int64 {
	if len(w.Events) == 0 {
		return w.From
	}
	return w.Events[len(w.Events)-1].Revision
}

// History is all that the clients saw. It must end with a read of every key.
type History struct {
	Operations []Operation
	Watches    []Watch
}

// Check returns the first fault of each kind.
func (h History) Check() error {
	return errors.Join(h.checkLinearizable(), h.checkRevisions(), h.checkWatches())
}

// String counts what the history holds.
func (h History) String() string {
	kinds, events := map[Kind]int{}, 0
	for _, op := range h.Operations {
		kinds[op.Kind]++
	}
	for _, w := range h.Watches {
		events += len(w.Events)
	}
	return fmt.Sprintf("%d reads; %d writes done, %d refused and %d unknown; %d events in %d watches",
		kinds[Read], kinds[Written], kinds[Refused], kinds[Unknown], events, len(h.Watches))
}
