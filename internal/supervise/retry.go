package supervise

import (
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"
)

// Backoff yields delays that double from Min to Max, with jitter so that many
// nodes do not retry in step.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Next returns the next delay.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min), b.Max)
	return b.last - rand.N(b.last/4+1)
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.last = 0 }

// Sleep waits for d and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Until polls until done holds, and reports whether it did before ctx ended. The
// pauses grow with the wait: on a slow machine, polling delays what it waits for.
func Until(ctx context.Context, done func() bool) bool {
	for began := time.Now(); !done(); {
		if !Sleep(ctx, min(max(time.Since(began)/50, 5*time.Millisecond), time.Second)) {
			return false
		}
	}
	return true
}

// Trigger wakes a reconcile loop. Wake-ups that pile up count as one.
type Trigger chan struct{}

// NewTrigger returns a Trigger that has not fired.
func NewTrigger() Trigger { return make(Trigger, 1) }

// Fire never blocks.
func (t Trigger) Fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// Reconcile calls step at once, on each wake-up and every period, and sooner
// while it fails. It reports each outcome, and returns nil when ctx ends.
//
// A step looks at everything, so one for each change would take quadratic time
// in a storm of them. After the first few, it takes ten steps a second at most.
func Reconcile(ctx context.Context, wake Trigger, period time.Duration, report func(error), step func(context.Context) error) error {
	backoff := Backoff{Min: 50 * time.Millisecond, Max: min(period, 10*time.Second)}
	pace := rate.NewLimiter(10, 20)
	for {
		err := step(ctx)
		report(err)
		delay := period
		if err != nil {
			delay = backoff.Next()
		} else {
			backoff.Reset()
		}
		due := time.After(delay)
		if pause := pace.Reserve().Delay(); pause > 0 && !Sleep(ctx, pause) {
			return nil
		}
		select {
		case <-wake:
		case <-due:
		case <-ctx.Done():
			return nil
		}
	}
}
