// Package supervise starts components in order, watches their health, stops
// them in reverse, and restarts child processes.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"skerry/internal/health"
	"skerry/internal/log"
)

// Component is one long-running part of a process.
type Component struct {
	Name string
	// After names the components that must work before this one starts.
	After []string
	// Run works until ctx ends. Returning earlier stops the whole group.
	// Without a Check, it must report nil once it works.
	Run func(ctx context.Context, report func(error)) error
	// Check, if set, is polled to learn whether the component works.
	Check func(ctx context.Context) error
	// Optional lets the group be ready while this component does not work.
	Optional bool
	// Quiet is for one that starts at once, and then mostly waits: its start is not logged.
	Quiet bool
	// Routes, if set, adds to the process's local socket.
	Routes func(*http.ServeMux)
}

// Blocking adapts a function that has nothing to report to Component.Run.
func Blocking(run func(context.Context) error) func(context.Context, func(error)) error {
	return func(ctx context.Context, _ func(error)) error { return run(ctx) }
}

const (
	checkTimeout  = 5 * time.Second
	checkInterval = 30 * time.Second
	stopTimeout   = 10 * time.Second
)

// Group runs components together.
type Group struct {
	board   *health.Board
	members []*member
}

type member struct {
	Component
	started chan struct{}
}

// NewGroup returns a group of components, listed after those they depend on.
func NewGroup(components ...Component) *Group {
	g := &Group{}
	var names []string
	for _, c := range components {
		names = append(names, c.Name)
		g.members = append(g.members, &member{Component: c, started: make(chan struct{})})
	}
	g.board = health.NewBoard(names...)
	for _, c := range components {
		if c.Quiet {
			g.board.Quiet(c.Name)
		}
	}
	return g
}

// Run runs the group until ctx ends or a component returns, and calls ready
// once all but the optional ones have worked. It returns nil after a plain cancellation.
func (g *Group) Run(ctx context.Context, ready func()) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	var stops []func()
	for _, m := range g.members {
		// Each component outlives ctx until those after it have stopped.
		own, cancel := context.WithCancel(context.WithoutCancel(ctx))
		done := make(chan struct{})
		go func() {
			defer close(done)
			if !g.await(ctx, m.After) {
				return
			}
			close(m.started)
			go g.watch(ctx, m)
			err := m.Run(own, func(err error) { g.report(ctx, m, err) })
			if err == nil {
				err = errors.New("it stopped by itself")
			}
			fail(fmt.Errorf("%s: %w", m.Name, err))
		}()
		stops = append(stops, func() {
			cancel()
			select {
			case <-done:
			case <-time.After(stopTimeout):
				log.Warnf("%s did not stop within %s; going on without it", m.Name, stopTimeout)
			}
		})
	}

	var all []string
	for _, m := range g.members {
		if !m.Optional {
			all = append(all, m.Name)
		}
	}
	if g.await(ctx, all) {
		ready()
	}
	<-ctx.Done()
	for _, stop := range slices.Backward(stops) {
		stop()
	}
	if err := context.Cause(ctx); err != context.Canceled { //nolint:errorlint // a wrapped one is a component's failure
		return err
	}
	return nil
}

// Check checks every component now.
func (g *Group) Check(ctx context.Context) health.Report {
	var wg sync.WaitGroup
	for _, m := range g.members {
		if m.Check != nil && Closed(m.started) {
			wg.Go(func() { _ = g.check(ctx, m) })
		}
	}
	wg.Wait()
	return g.Known()
}

// Known returns what the latest checks found.
func (g *Group) Known() health.Report {
	statuses := g.board.Statuses()
	for i, m := range g.members {
		pending := slices.DeleteFunc(slices.Clone(m.After), func(name string) bool { return Closed(g.board.Up(name)) })
		if len(pending) > 0 {
			statuses[i].Cause = "waiting for " + strings.Join(pending, " and ")
		}
	}
	return health.NewReport(statuses)
}

func (g *Group) await(ctx context.Context, names []string) bool {
	for _, name := range names {
		select {
		case <-g.board.Up(name):
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// watch polls eagerly while a component is down, and seldom while it works.
func (g *Group) watch(ctx context.Context, m *member) {
	if m.Check == nil {
		return
	}
	down := time.Now()
	for {
		delay := checkInterval
		if g.check(ctx, m) == nil {
			down = time.Now().Add(delay)
		} else {
			delay = min(max(time.Since(down)/50, 25*time.Millisecond), 2*time.Second)
		}
		if !Sleep(ctx, delay) {
			return
		}
	}
}

func (g *Group) check(ctx context.Context, m *member) error {
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := m.Check(limited)
	g.report(ctx, m, err)
	return err
}

// report drops what is only an effect of stopping.
func (g *Group) report(ctx context.Context, m *member, err error) {
	if ctx.Err() == nil {
		g.board.Report(m.Name, err)
	}
}

// Closed reports, without waiting, whether c is closed.
func Closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
