// Package health tracks how each component is doing, logs the changes that
// matter, and serves the picture to `skerry status`.
package health

import (
	"errors"
	"slices"
	"sync"
	"time"

	"skerry/internal/log"
)

// State is how a component is doing.
type State string

// The states of a component.
const (
	Starting State = "starting"
	OK       State = "ok"
	Warned   State = "warning"
	Failed   State = "failed"
)

// Works reports whether others can rely on a component in this state.
func (s State) Works() bool { return s == OK || s == Warned }

// Status is one component's health.
type Status struct {
	Name  string    `json:"name"`
	State State     `json:"state"`
	Since time.Time `json:"since"`
	Cause string    `json:"cause,omitempty"`
	Fix   string    `json:"fix,omitempty"`
}

// grace is how long an error with no known fix must last to be logged. Most
// such errors are a dependency that is starting or restarting.
const grace = 20 * time.Second

// rememberedCauses keeps a few causes that take turns from filling the log.
const rememberedCauses = 8

// Board holds the health of one process's components.
type Board struct {
	now func() time.Time

	mu      sync.Mutex // guards entries and their fields
	entries []*entry
}

type entry struct {
	Status
	logged []string      // the causes logged since all was last well
	up     chan struct{} // closed when the component first works
	quiet  bool
}

// NewBoard returns a board on which the named components are starting.
func NewBoard(names ...string) *Board {
	b := &Board{now: time.Now}
	for _, name := range names {
		b.entries = append(b.entries, &entry{
			Status: Status{Name: name, State: Starting, Since: b.now()},
			up:     make(chan struct{}),
		})
	}
	return b
}

// Quiet keeps a component's start out of the log. Call it before any Report.
func (b *Board) Quiet(name string) { b.find(name).quiet = true }

// Up returns a channel that is closed once the component has worked. A
// component that is not on the board is disabled, and holds up no other.
func (b *Board) Up(name string) <-chan struct{} {
	if e := b.find(name); e != nil {
		return e.up
	}
	closed := make(chan struct{})
	close(closed)
	return closed
}

// Report records the outcome of a component's latest check or attempt.
func (b *Board) Report(name string, err error) {
	e := b.find(name)
	b.mu.Lock()
	defer b.mu.Unlock()

	known := errors.As(err, new(*Problem)) && !errors.As(err, new(passing))
	state := Failed
	switch {
	case err == nil:
		state = OK
	case IsWarning(err):
		state = Warned
	case e.State == Starting && !known:
		state = Starting
	}
	if state != e.State {
		e.State, e.Since = state, b.now()
	}
	if state.Works() && e.markUp() {
		if !e.quiet {
			log.Infof("Started %s", name)
		}
	} else if err == nil && len(e.logged) > 0 {
		log.Infof("%s works again", name)
	}

	if err == nil {
		e.Cause, e.Fix, e.logged = "", "", nil
		return
	}
	e.Cause, e.Fix = Explain(err)
	if state == Failed && e.Fix == "" {
		e.Fix = "if it lasts, restart Skerry with --debug and read the log"
	}
	// An unexplained error is logged once, because its text may vary endlessly.
	due := len(e.logged) == 0 && b.now().Sub(e.Since) >= grace
	if due || (known || state == Warned) && !slices.Contains(e.logged, e.Cause) {
		e.logged = append(e.logged[max(0, len(e.logged)-rememberedCauses):], e.Cause)
		if state == Failed {
			log.Errorf("%s: %v", name, err)
		} else {
			log.Warnf("%s: %v", name, err)
		}
	}
}

// Statuses returns every component's health, in starting order.
func (b *Board) Statuses() []Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	statuses := make([]Status, len(b.entries))
	for i, e := range b.entries {
		statuses[i] = e.Status
	}
	return statuses
}

func (b *Board) find(name string) *entry {
	if i := slices.IndexFunc(b.entries, func(e *entry) bool { return e.Name == name }); i >= 0 {
		return b.entries[i]
	}
	return nil
}

// markUp reports whether this is the first time that the component works.
func (e *entry) markUp() bool {
	select {
	case <-e.up:
		return false
	default:
		close(e.up)
		return true
	}
}
