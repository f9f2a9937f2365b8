// Package clock deals with a wall clock that may be wrong, and may be set at
// any moment. Go's monotonic clock, which nobody can set, is the measure.
package clock

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Moved returns how far the clock was set between two results of time.Now.
func Moved(from, to time.Time) time.Duration { return to.Round(0).Sub(from.Round(0)) - to.Sub(from) }

// Synchronized reports whether NTP or the like vouches for the clock.
func Synchronized() bool {
	state, err := unix.Adjtimex(new(unix.Timex))
	return err == nil && state != unix.TIME_ERROR
}

// Uptime is the time since the host booted.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel has it
	return time.Duration(now.Nano())
}

// Span puts the size of a difference between clocks in round words.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = d.Abs(); {
	case d >= 2*day:
		return fmt.Sprintf("%d days", d.Round(day)/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d hours", d.Round(time.Hour)/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d minutes", d.Round(time.Minute)/time.Minute)
	}
	return fmt.Sprintf("%d seconds", d.Round(time.Second)/time.Second)
}

// Remote follows another machine's clock by the dates on its answers.
type Remote struct {
	mu          sync.Mutex // guards the rest
	said, heard time.Time
}

// Note takes the date of an answer that has just come.
func (r *Remote) Note(answer http.Header) {
	if said, err := http.ParseTime(answer.Get("Date")); err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.said, r.heard = said, time.Now()
	}
}

// Now is what that clock reads. Until it has been heard, this machine's stands in.
func (r *Remote) Now() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.heard.IsZero() {
		return time.Now()
	}
	return r.said.Add(time.Since(r.heard))
}
