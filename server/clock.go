package server

import (
	"context"
	"errors"
	"time"

	"skerry/internal/clock"
	"skerry/internal/supervise"
)

const (
	// leap is less than the life that a renewal leaves any certificate, so a shorter step ends none.
	leap = 100 * 24 * time.Hour
	// loopbackLife is a little less than that of the certificate by which the API server calls itself.
	loopbackLife = 1000 * 24 * time.Hour
)

// awaitLeap asks for a restart once the clock has left behind the certificates
// of the open connections, or the API server's own, which is made only at its
// start. Nodes then connect again, and renew theirs. After a step back, the
// node restarts this process with itself.
func awaitLeap(ctx context.Context) error {
	for began := time.Now(); supervise.Sleep(ctx, 5*time.Second); {
		switch moved := clock.Moved(began, time.Now()); {
		case moved > leap:
			return supervise.Restart(errors.New("the clock was set far forward"))
		case moved+time.Since(began) > loopbackLife:
			return supervise.Restart(errors.New("the API server's own certificate is near its end"))
		}
	}
	return nil
}
