// Package gctune leaves the garbage collector loose while a process works, and
// hands memory back to the machine whenever it is quiet.
package gctune

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"skerry/internal/memory"
)

const (
	// A small machine has no room for a heap that doubles.
	smallMachine = 768 * memory.MiB
	smallPercent = 25
	// What a start allocates for good lies among its garbage, and Go never moves it. The
	// holes cannot be handed back, and are as large as the heap's headroom was then.
	startPercent, workPercent = 40, 100
	// Work set off by the start, such as the controllers' first lists, runs on for a while.
	startLasts = 3 * time.Second

	period = 5 * time.Second
	// A process is quiet if it allocates less than this in a period.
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
	setPercent(startPercent)
	go func() {
		var p policy
		heap := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
		for range time.Tick(period) {
			metrics.Read(heap)
			if p.due(heap[0].Value.Uint64(), heap[1].Value.Uint64()) {
				debug.FreeOSMemory()
			}
		}
	}()
}

// Started loosens the collector.
func Started() {
	if os.Getenv("GOGC") == "" {
		time.AfterFunc(startLasts, func() { setPercent(workPercent) })
	}
}

func setPercent(percent int) {
	if memory.Total() < smallMachine {
		percent = smallPercent
	}
	debug.SetGCPercent(percent)
}

// ChildEnv is the environment for a child with thousands of idle goroutines. By
// default each would start with a stack of the average size, and keep it.
func ChildEnv() []string {
	return append(os.Environ(), "GODEBUG=adaptivestackstart=0,"+os.Getenv("GODEBUG"))
}

type policy struct {
	seen, collected uint64 // bytes ever allocated, at the last period and the last collection
	quietFor        int
}

// due is asked once in each period whether to collect now.
func (p *policy) due(allocated, live uint64) bool {
	busy := allocated-p.seen > quietBytes
	p.seen = allocated
	if busy {
		p.quietFor = 0
		return false
	}
	p.quietFor++
	settling := p.quietFor <= settlePeriods && p.quietFor%settleEvery == 1
	// A collection costs in proportion to what is live, so a large heap waits for more.
	if !settling && allocated-p.collected < max(minGarbage, live/12) {
		return false
	}
	p.collected = allocated
	return true
}
