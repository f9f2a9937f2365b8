// Package drowse lets the kernel delay a quiet process's timers, so that many
// share one wake-up. Each of upstream's work queues ticks twice a second, and
// waking for them took half of an idle control plane's CPU time.
package drowse

import (
	"os"
	"runtime/metrics"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skerry/internal/memory"
)

const (
	// slack delays only timeouts: a packet or a finished write still wakes the process at once.
	// Go's scheduler has short sleeps of its own, so a busy process must do without.
	slack = 50 * time.Millisecond

	period = 250 * time.Millisecond
	// A process drowses once it has allocated less than quietBytes in each of quietPeriods.
	quietBytes, quietPeriods = memory.MiB, 8
)

var process = state{setSlack: setSlack}

// Start applies the policy for the life of the process. Children inherit the
// slack, so it is not for a process that starts containers.
func Start() {
	usual, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	// Without this right a thread can change only its own slack, and could be left with it.
	if may, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_NICE, 0, 0, 0); err != nil || may != 1 {
		return
	}
	process.usual = time.Duration(usual)
	go func() {
		allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		for range time.Tick(period) {
			metrics.Read(allocated)
			process.observe(allocated[0].Value.Uint64())
		}
	}()
}

// Wake makes timers exact for the next two seconds at least, as for starting a child.
func Wake() { process.wake() }

type state struct {
	setSlack func(time.Duration)
	usual    time.Duration
	seen     uint64 // bytes ever allocated, at the last period

	mu       sync.Mutex // guards quietFor and the slack
	quietFor int
}

func (s *state) observe(allocated uint64) {
	busy := allocated-s.seen >= quietBytes
	if s.seen = allocated; busy {
		s.wake()
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.quietFor < quietPeriods {
		if s.quietFor++; s.quietFor == quietPeriods {
			s.setSlack(slack)
		}
	}
}

func (s *state) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.quietFor == quietPeriods {
		s.setSlack(s.usual)
	}
	s.quietFor = 0
}

// setSlack goes on until it finds no new thread, because each inherits its maker's.
func setSlack(d time.Duration) {
	done := map[string]bool{}
	for before := -1; before < len(done); {
		before = len(done)
		threads, _ := os.ReadDir("/proc/self/task")
		for _, thread := range threads {
			if id := thread.Name(); !done[id] {
				done[id] = true
				_ = os.WriteFile("/proc/"+id+"/timerslack_ns", strconv.AppendInt(nil, d.Nanoseconds(), 10), 0) // it may have ended
			}
		}
	}
}
