package main

import (
	"os/exec"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"
)

func TestExitsArriveWhileTheShimTakesNone(t *testing.T) {
	reapAtOnce()
	defer reaper.Default.Unsubscribe(reaper.Default.Subscribe())
	// One at a time, they would take over a minute.
	deadline := time.Now().Add(time.Minute)
	for i := range 100 {
		runc := exec.Command("true")
		exits, err := reaper.Default.Start(runc)
		if err == nil {
			_, err = reaper.Default.WaitTimeout(runc, exits, time.Until(deadline))
		}
		if err != nil {
			t.Fatalf("child %d: %v", i, err)
		}
	}
}
