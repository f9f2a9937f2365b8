// Package gctune trades a little CPU for memory.
package gctune

import (
	"os"
	"runtime/debug"
	"time"

	"skerry/internal/memory"
)

const (
	idlePercent = 25
	// Work set off by the start, such as the first pods, runs on for a while.
	settleAfter  = 15 * time.Second
	smallMachine = 768 * memory.MiB
)

// Starting shrinks the heap's headroom at once on a small machine, which has
// no room for the quarter more that a start otherwise takes.
func Starting() {
	if os.Getenv("GOGC") == "" && memory.Total() < smallMachine {
		debug.SetGCPercent(idlePercent)
	}
}

// Started shrinks the heap's headroom soon after a start. A GOGC that the user
// set wins.
func Started() {
	if os.Getenv("GOGC") != "" {
		return
	}
	time.AfterFunc(settleAfter, func() {
		debug.SetGCPercent(idlePercent)
		debug.FreeOSMemory()
	})
}
