package join

import (
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestLimiterSlowsGuessesButNotOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter()
		var checked atomic.Int32
		try := func(from, secret string) (bool, error) {
			return l.try(t.Context(), netip.MustParseAddr(from), secret, func() (bool, error) {
				checked.Add(1)
				return secret == "right", nil
			})
		}
		joinsAtOnce := func(from string) {
			t.Helper()
			began := time.Now()
			if ok, err := try(from, "right"); !ok || time.Since(began) > 0 {
				t.Errorf("a good join from %s: %v after %s", from, err, time.Since(began))
			}
		}

		var refused error
		for range 100 {
			_, refused = try("10.0.0.1", "one typo")
			joinsAtOnce("10.0.0.1")
		}
		if refused == nil {
			t.Error("a repeated wrong token was never limited")
		}

		checked.Store(0)
		var wg sync.WaitGroup
		for i := range 1000 {
			wg.Go(func() { _, _ = try("fd00::"+strconv.Itoa(i), strconv.Itoa(i)) })
		}
		synctest.Wait()
		joinsAtOnce("10.0.0.2")
		wg.Wait()
		if n := checked.Load(); n > guessBurst+12 {
			t.Errorf("%d of 1000 guesses were checked", n)
		}
		if ok, err := try("fd00::1", "right"); !ok {
			t.Errorf("a good join after the guesses: %v", err)
		}
	})
}
