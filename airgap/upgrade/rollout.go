package upgrade

import (
	"maps"
	"slices"
	"time"

	"skerry/internal/release"
)

// Rollout is an upgrade of a whole cluster. Machines ask for their turn, so one
// that is offline holds nobody up, and gets its turn when it returns.
type Rollout struct {
	ID      string `json:"id"`
	Release string `json:"release"`
	// Binaries has one for each architecture.
	Binaries []release.Binary `json:"binaries"`
	// Concurrency is how many agents upgrade at once. Servers go one by one.
	Concurrency int `json:"concurrency"`
	Limits
	// Stopped is why no further machine gets a turn.
	Stopped  string           `json:"stopped,omitempty"`
	Machines map[string]Stage `json:"machines"`
}

// Step is where a machine is in a Rollout.
type Step string

// The steps. Waiting and Offline are only shown, never stored.
const (
	Waiting   Step = "waiting"
	Offline   Step = "offline"
	Upgrading Step = "upgrading"
	Done      Step = "done"
	Failed    Step = "failed"
	// Skipped is for a machine that the Rollout has no binary for, or that was rolled back by hand.
	Skipped Step = "skipped"
)

// Stage is one machine's part in a Rollout.
type Stage struct {
	Step   Step      `json:"step"`
	Server bool      `json:"server,omitempty"`
	Cause  string    `json:"cause,omitempty"`
	Since  time.Time `json:"since,omitzero"`
}

// Report is what a machine says as it asks for its turn.
type Report struct {
	Version string `json:"version"`
	Arch    string `json:"arch"`
	// Rollout is the last that it failed in, and Cause why.
	Rollout string `json:"rollout,omitempty"`
	Cause   string `json:"cause,omitempty"`
}

// Order is a machine's turn.
type Order struct {
	Rollout string         `json:"rollout"`
	Binary  release.Binary `json:"binary"`
	Limits
}

// silence is how long an agent may keep its turn without a word, beyond the
// longest trial. Then it counts as offline, and another takes its place.
const silence = 15 * time.Minute

// Holds reports whether a machine has a turn that still counts.
func (r Rollout) Holds(s Stage, now time.Time) bool {
	return s.Step == Upgrading && (s.Server || now.Sub(s.Since).Abs() < silence+MaxStarts*(r.Timeout+r.Watch))
}

// ReachedBy reports whether a machine has the release, or a later one.
func (r Rollout) ReachedBy(report Report) bool {
	return report.Version == r.Release || release.Older(r.Release, report.Version)
}

// Decide takes the report of a machine, and returns the Rollout as it is to be
// then, whether that is a change, and an Order if it is the machine's turn.
func (r Rollout) Decide(name string, report Report, servers []string, now time.Time) (next Rollout, changed bool, order *Order) {
	was, server := r.Machines[name], slices.Contains(servers, name)
	move := func(step Step, cause string) Rollout {
		if changed = step != was.Step; changed {
			r.Machines = maps.Clone(r.Machines)
			r.Machines[name] = Stage{Step: step, Server: server, Cause: cause, Since: now}
		}
		if changed && step == Failed && r.Stopped == "" {
			r.Stopped = name + " failed: " + cause
		}
		return r
	}
	binary := slices.IndexFunc(r.Binaries, func(b release.Binary) bool { return b.Arch == report.Arch })
	switch {
	case r.ID == "":
		next = r
	case r.ReachedBy(report):
		next = move(Done, "")
	case was.Step == Done && server: // agents must not pass it
		next = move(Failed, errCalledOff.Error())
	case was.Step == Done:
		next = move(Skipped, errCalledOff.Error())
	case was.Step == Upgrading && report.Rollout == r.ID:
		next = move(Failed, report.Cause)
	case r.Stopped != "" && was.Step == Upgrading: // it had not begun
		next = move(Skipped, "the upgrade was stopped")
	case r.Stopped != "", was.Step == Failed, was.Step == Skipped:
		next = r
	case binary < 0 && server:
		next = move(Failed, "there is no binary for "+report.Arch)
	case binary < 0:
		next = move(Skipped, "there is no binary for "+report.Arch)
	case r.Holds(was, now) || r.hasRoom(server, servers, now):
		if !r.Holds(was, now) {
			was.Step = "" // a turn that ran out begins anew
		}
		next, order = move(Upgrading, ""), &Order{Rollout: r.ID, Binary: r.Binaries[binary], Limits: r.Limits}
	default:
		next = r
	}
	return next, changed, order
}

func (r Rollout) hasRoom(server bool, servers []string, now time.Time) bool {
	busy := 0
	for name, s := range r.Machines {
		// A server that was removed in mid-turn holds nobody up.
		if r.Holds(s, now) && s.Server == server && s.Server == slices.Contains(servers, name) {
			busy++
		}
	}
	if server {
		return busy == 0
	}
	return busy < r.Concurrency && !slices.ContainsFunc(servers, func(name string) bool { return r.Machines[name].Step != Done })
}
