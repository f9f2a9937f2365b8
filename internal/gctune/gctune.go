// Package gctune trades a little CPU for memory once a process has started.
package gctune

import (
	"os"
	"runtime/debug"
	"time"
)

const (
	idlePercent = 25
	// Work set off by the start, such as the first pods, runs on for a while.
	settleAfter = 15 * time.Second
)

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
