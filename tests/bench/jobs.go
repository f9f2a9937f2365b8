package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"
)

// A job takes some measures on hosts of its own. It may fail alone.
type job struct {
	phase, name string
	// column is where its figures go in the tables.
	column string
	run    func(*trial, context.Context) error
}

// sideBySide reports whether a phase's jobs mostly wait, and so take turns on the machine.
func sideBySide(phase string) bool { return phase == "idle" || phase == "growth" }

func allJobs(m method, subjects []subject) []job {
	var jobs []job
	each := func(phase, name string, run func(*trial, context.Context, subject) error) {
		for _, s := range subjects {
			jobs = append(jobs, job{phase, s.name + "-" + name, s.name, func(t *trial, ctx context.Context) error { return run(t, ctx, s) }})
		}
	}
	ours := func(phase, name string, run func(*trial, context.Context) error) {
		jobs = append(jobs, job{phase, name, "skerry", run})
	}
	each("timed", "start", (*trial).timeStarts)
	each("timed", "speed", (*trial).timeWork)

	// The longest come first.
	each("idle", "idle", (*trial).idleServer)
	ours("idle", "agent-idle", (*trial).idleAgent)
	each("idle", "pods", (*trial).afterPods)
	each("idle", "apply", (*trial).afterApply)
	each("idle", "explain", (*trial).afterExplain)
	ours("idle", "raft-idle", (*trial).idleRaft)
	ours("idle", "addons-idle", (*trial).idleAddons)

	ours("extra", "agent-recovery", (*trial).timeAgent)
	ours("extra", "raft-recovery", (*trial).timeRaft)
	ours("extra", "ingress", (*trial).timeIngress)
	ours("download", "download", (*trial).weighDownload)
	for _, d := range dimensions() {
		small, large := d.sizes(m)
		jobs = append(jobs, d.job(small), d.job(large))
	}
	return jobs
}

// A trial is one run of a job.
type trial struct {
	method
	name    string
	results *results
	// machine is held for writing by work that keeps the cores busy, and for
	// reading while idle CPU time is counted.
	machine *sync.RWMutex
	// yield ends the hold on the machine with which a job begins.
	yield func()
}

// rest lets the next job start.
func (t *trial) rest(ctx context.Context, d time.Duration) error {
	t.yield()
	return sleep(ctx, d)
}

// busy runs work at a time when no other job works or counts CPU time.
func (t *trial) busy(work func() error) error {
	t.yield()
	t.machine.Lock()
	defer t.machine.Unlock()
	return work()
}

// record adds a sample. A figure is the median of its samples.
func (t *trial) record(m measure, value float64) {
	log.Printf("%s: %s: %s", t.name, m, number(value))
	t.results.update(t.name, func(o *outcome) { o.Samples[m] = append(o.Samples[m], value) })
}

func runPhase(ctx context.Context, jobs []job, m method, binaryHash string, r *results) error {
	var (
		machine sync.RWMutex
		running sync.WaitGroup
	)
	failures := make([]error, len(jobs))
	for i, j := range jobs {
		if ctx.Err() != nil {
			failures[i] = ctx.Err()
			break
		}
		machine.Lock()
		t := &trial{method: m, name: j.name, results: r, machine: &machine, yield: sync.OnceFunc(machine.Unlock)}
		running.Go(func() {
			defer t.yield()
			began := time.Now()
			log.Printf("%s: starting", j.name)
			r.update(j.name, func(o *outcome) {
				*o = outcome{Column: j.column, Binary: binaryHash, Began: began, Samples: map[measure][]float64{}}
			})
			if err := j.run(t, ctx); err != nil {
				log.Printf("%s: FAILED: %v", j.name, err)
				r.update(j.name, func(o *outcome) { o.Error = err.Error() })
				failures[i] = fmt.Errorf("%s failed", j.name)
				return
			}
			log.Printf("%s: done in %v", j.name, time.Since(began).Round(time.Second))
		})
		if !sideBySide(j.phase) {
			running.Wait()
		}
	}
	running.Wait()
	return errors.Join(failures...)
}
