// Package gctune keeps the garbage collector tight unless a load lasts, and
// hands memory back to the machine whenever a process is quiet.
package gctune

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"skerry/internal/memory"
)

const (
	// What a start or a burst allocates for good lies among its garbage, and Go never moves it.
	// The holes cannot be handed back, and are as large as the heap's headroom was then.
	tightPercent, loosePercent = 40, 100
	// A small machine has no room for a heap that doubles.
	smallMachine, smallPercent = 768 * memory.MiB, 25

	period = 5 * time.Second
	// A load lasts once it has filled this many periods.
	lastingPeriods = 3
	// A process is quiet if a period's allocations are less than this, or than half of what is live.
	quietBytes = 8 * memory.MiB
	// The least garbage that is worth a collection.
	minGarbage = 2 * memory.MiB
	// After work, caches expire, pools drain and stacks shrink over several collections.
	settlePeriods, settleEvery = 18, 3
)

// Start applies the policy for the life of the process, unless the user set GOGC.
func Start() {
	if os.Getenv("GOGC") != "" {
		return
	}
	p := policy{small: memory.Total() < smallMachine}
	debug.SetGCPercent(p.percent())
	go func() {
		heap := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
		for range time.Tick(period) {
			metrics.Read(heap)
			before := p.percent()
			due := p.due(heap[0].Value.Uint64(), heap[1].Value.Uint64())
			if p.percent() != before {
				debug.SetGCPercent(p.percent())
			}
			if due {
				debug.FreeOSMemory()
			}
		}
	}()
}

type policy struct {
	small             bool
	seen, collected   uint64 // bytes ever allocated, at the last period and the last collection
	quietFor, busyFor int
	started           bool // it has been quiet once
}

func (p *policy) percent() int {
	switch {
	case p.small:
		return smallPercent
	case p.started && p.busyFor >= lastingPeriods:
		return loosePercent
	}
	return tightPercent
}

// due is asked once in each period whether to collect now.
func (p *policy) due(allocated, live uint64) bool {
	busy := allocated-p.seen > max(quietBytes, live/2)
	p.seen = allocated
	if busy {
		p.quietFor, p.busyFor = 0, p.busyFor+1
		return false
	}
	p.quietFor, p.busyFor, p.started = p.quietFor+1, 0, true
	settling := p.quietFor <= settlePeriods && p.quietFor%settleEvery == 1
	// A collection costs in proportion to what is live, so a large heap waits for more.
	if !settling && allocated-p.collected < max(minGarbage, live/12) {
		return false
	}
	p.collected = allocated
	return true
}
