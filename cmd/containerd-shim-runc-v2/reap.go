package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"
)

// reapAtOnce keeps a child's exit from queueing behind those of others.
//
// The shim cannot take a container's exit while runc works on that container, and has room
// for 32 more. Then upstream's reaper waits a second for each further one, and runc's own
// exit is among them. So stopping 50 pods at once could stall every pod for half a minute.
func reapAtOnce() {
	exits := make(chan os.Signal, 32)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			go func() { _ = reaper.Reap() }() // upstream's loop gets the same signal, and logs failures
		}
	}()
}
