package lite

import (
	"math"
	"time"
)

// expiry knows when keys run out. Their time starts again with each write, and with each start.
type expiry struct {
	began time.Time // the times below count from it, whatever the clock does
	due   map[*entry]time.Duration
	next  time.Duration // when the timer fires
	timer *time.Timer
}

const never = time.Duration(math.MaxInt64)

func newExpiry() expiry {
	return expiry{began: time.Now(), due: map[*entry]time.Duration{}, next: never, timer: time.NewTimer(never)}
}

func (x *expiry) set(e *entry, seconds int32) {
	if seconds == 0 {
		delete(x.due, e)
		return
	}
	// Rounded up, the Events of one minute go with one sync.
	ttl := time.Duration(seconds) * time.Second
	step := ttl / 60
	x.due[e] = (time.Since(x.began) + ttl + step).Truncate(step)
	x.wakeBy(x.due[e])
}

func (x *expiry) wakeBy(at time.Duration) {
	if at < x.next {
		x.next = at
		x.timer.Reset(at - time.Since(x.began))
	}
}

// expire deletes a batch of the keys that have run out.
func (s *Store) expire() {
	x, now, next := &s.expiry, time.Since(s.expiry.began), never
	var batch []*write
	for e, due := range x.due {
		if due > now || len(batch) == batchWrites {
			next = min(next, due)
			continue
		}
		batch = append(batch, &write{key: e.key, expected: version.exists, next: version{deleted: true}, done: make(chan struct{})})
	}
	x.next = never
	if len(batch) > 0 {
		if s.commit(batch); batch[0].err != nil {
			next = time.Since(x.began) + 5*time.Second
		}
	}
	x.wakeBy(next)
}
