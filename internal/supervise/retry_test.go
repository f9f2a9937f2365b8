package supervise

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestReconcileTakesFewStepsInAStormAndMissesNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		wake, steps := NewTrigger(), make(chan time.Time, 2000)
		go func() {
			defer close(steps)
			_ = Reconcile(ctx, wake, time.Hour, func(error) {}, func(context.Context) error {
				steps <- time.Now()
				return nil
			})
		}()
		var lastChange, lastStep time.Time
		for i := range 1000 {
			time.Sleep(time.Millisecond)
			lastChange = time.Now()
			wake.Fire()
			if synctest.Wait(); i < 10 && len(steps) != i+2 {
				t.Errorf("change %d had to wait for its step", i)
			}
		}
		time.Sleep(time.Second)
		stop()
		count := 0
		for lastStep = range steps {
			count++
		}
		if count > 35 || lastStep.Before(lastChange) {
			t.Errorf("1000 changes until %v took %d steps until %v", lastChange, count, lastStep)
		}
	})
}
