package upgrade

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"skerry/internal/release"
)

func newRollout(concurrency int) Rollout {
	return Rollout{
		ID: "r", Release: "v2.0.0", Concurrency: concurrency, Machines: map[string]Stage{},
		Binaries: []release.Binary{{Version: "v2.0.0", Arch: "arm64"}},
	}
}

// Machines ask and finish in any order, and in half of the runs one fails.
func TestRolloutKeepsItsOrder(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		r, servers := newRollout(1+random.IntN(3)), []string{"s0", "s1", "s2"}[:1+random.IntN(3)]
		names := slices.Clone(servers)
		for i := range random.IntN(8) {
			names = append(names, fmt.Sprint("a", i))
		}
		doomed := ""
		if random.IntN(2) == 0 {
			doomed = names[random.IntN(len(names))]
		}
		reports, busy := map[string]Report{}, map[string]bool{}
		for _, name := range names {
			reports[name] = Report{Version: "v1.0.0", Arch: "arm64"}
		}
		for range 800 {
			name := names[random.IntN(len(names))]
			if busy[name] && random.IntN(3) == 0 {
				delete(busy, name)
				if reports[name] = (Report{Version: "v2.0.0", Arch: "arm64"}); name == doomed {
					reports[name] = Report{Version: "v1.0.0", Arch: "arm64", Rollout: r.ID, Cause: "it broke"}
				}
			}
			before := maps.Clone(r.Machines)
			next, changed, order := r.Decide(name, reports[name], servers, time.Unix(1, 0))
			if !maps.Equal(r.Machines, before) || changed == maps.Equal(next.Machines, before) {
				t.Fatalf("seed %d: Decide changed its input, or misreported a change", seed)
			}
			if r = next; order == nil {
				continue
			}
			busy[name] = true
			server := slices.Contains(servers, name)
			switch {
			case r.Stopped != "":
				t.Fatalf("seed %d: %s got a turn after a failure", seed, name)
			case server && len(busy) > 1, len(busy) > r.Concurrency:
				t.Fatalf("seed %d: %v upgrade at once", seed, busy)
			case !server && slices.ContainsFunc(servers, func(s string) bool { return reports[s].Version != r.Release }):
				t.Fatalf("seed %d: %s goes before a server", seed, name)
			}
		}
		finished := !slices.ContainsFunc(names, func(name string) bool { return r.Machines[name].Step != Done })
		if finished != (doomed == "") || doomed != "" && r.Stopped != doomed+" failed: it broke" {
			t.Fatalf("seed %d: with %q failing, it ended as %+v", seed, doomed, r)
		}
	}
}

func TestRolloutCases(t *testing.T) {
	now := time.Unix(1e9, 0)
	old := Report{Version: "v1.0.0", Arch: "arm64"}
	for what, c := range map[string]struct {
		others  map[string]Stage
		name    string
		report  Report
		step    Step
		stopped bool
	}{
		"an agent waits for a turn that is taken": {others: map[string]Stage{"b": {Step: Upgrading, Since: now}}, name: "a", report: old},
		"but not for one that went silent":        {others: map[string]Stage{"b": {Step: Upgrading, Since: now.Add(-time.Hour)}}, name: "a", report: old, step: Upgrading},
		"nor after the clock went back":           {others: map[string]Stage{"b": {Step: Upgrading, Since: now.Add(time.Hour)}}, name: "a", report: old, step: Upgrading},
		"an earlier rollout's failure is over":    {others: map[string]Stage{"a": {Step: Upgrading, Since: now}}, name: "a", report: Report{Version: "v1.0.0", Arch: "arm64", Rollout: "q"}, step: Upgrading},
		"a newer agent is left alone":             {name: "a", report: Report{Version: "v2.0.1", Arch: "arm64"}, step: Done},
		"an unforeseen architecture stops nobody": {name: "a", report: Report{Version: "v1.0.0", Arch: "armv7"}, step: Skipped},
		"an agent may be rolled back by hand":     {others: map[string]Stage{"a": {Step: Done}}, name: "a", report: old, step: Skipped},
		"a server that is stops the agents":       {name: "s", report: old, step: Failed, stopped: true},
	} {
		r := newRollout(1)
		r.Machines["s"] = Stage{Step: Done, Server: true}
		for name, stage := range c.others {
			r.Machines[name] = stage
		}
		r, _, order := r.Decide(c.name, c.report, []string{"s"}, now)
		if r.Machines[c.name].Step != c.step || (order != nil) != (c.step == Upgrading) || (r.Stopped != "") != c.stopped {
			t.Errorf("%s: got %+v and the order %v", what, r, order)
		}
	}
}

func TestCheckJump(t *testing.T) {
	from := release.Binary{Version: "v1.4.2", Kubernetes: "v1.37.2"}
	for _, c := range []struct {
		version, kubernetes string
		server, agent       bool
	}{
		{"v1.4.2", "v1.37.2", true, true}, {"v1.9.0", "v1.37.1", true, true}, {"v2.0.0-rc.1", "v1.38.0", true, true},
		{"v1.6.0", "v1.39.0", false, true},
		{"v1.4.2-rc.1", "v1.37.2", false, false}, {"v1.4.2-3-gabc1234", "v1.37.2", true, true},
		{"v1.4.1", "v1.37.2", false, false}, {"v1.5.0", "v1.36.9", false, false}, {"v3.0.0", "v1.37.2", false, false},
		{"v2.0.0", "v2.37.0", false, false}, {"new", "v1.37.2", false, false},
	} {
		to := release.Binary{Version: c.version, Kubernetes: c.kubernetes}
		if server, agent := CheckJump(from, to, true), CheckJump(from, to, false); (server == nil) != c.server || (agent == nil) != c.agent {
			t.Errorf("to %v: a server gets %v, and an agent %v", to, server, agent)
		}
	}
}
