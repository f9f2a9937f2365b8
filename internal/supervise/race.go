package supervise

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

// Race makes the attempts, each headStart after the one before, and returns
// the first that succeeds, or else the first one's error.
func Race[T io.Closer](ctx context.Context, headStart time.Duration, attempts []func(context.Context) (T, error)) (winner T, err error) {
	if len(attempts) == 0 {
		return winner, errors.New("there is no address to try")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	won := make(chan T, 1)
	var wg sync.WaitGroup
	for i, attempt := range attempts {
		wg.Go(func() {
			if i > 0 && !Sleep(ctx, time.Duration(i)*headStart) {
				return
			}
			result, failure := attempt(ctx)
			if failure != nil {
				if i == 0 {
					err = failure
				}
				return
			}
			select {
			case won <- result:
				cancel()
			default:
				result.Close()
			}
		})
	}
	wg.Wait()
	select {
	case winner = <-won:
		return winner, nil
	default:
		return winner, err
	}
}
