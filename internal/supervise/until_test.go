package supervise

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestUntilPollsLessAsItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, wait := range []time.Duration{0, time.Second, 5 * time.Minute} {
			began, polls := time.Now(), 0
			done := Until(t.Context(), func() bool { polls++; return time.Since(began) >= wait })
			if late := time.Since(began) - wait; !done || late > wait/40 || polls > 600 {
				t.Errorf("a wait of %s: done is %t, %s late, after %d polls", wait, done, late, polls)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if Until(ctx, func() bool { return false }) {
			t.Error("done, though it never was")
		}
	})
}
