package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"skerry/internal/atomicfile"
	"skerry/internal/clock"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/version"
)

// stepsFile carries clock.Steps across restarts.
const stepsFile = paths.Run + "/agent/clock.json"

// WatchClock tells of a clock that is wrong, and restarts the node once it has
// been set back. Until the clock had caught up, the kubelet would probe no
// container, and the server would ignore its heartbeats. server, if set, reads
// the server's clock, and gives zero while that is out of reach.
func WatchClock(o Options, server func() time.Time) supervise.Component {
	evidence := func(now time.Time) clock.Evidence {
		e := clock.Evidence{Now: now, Built: version.BuildTime(), Seen: datadir.Now(o.DataDir)}
		if server != nil {
			e.Server = server()
		}
		return e
	}
	return supervise.Component{Name: "clock", Quiet: true, Run: func(ctx context.Context, report func(error)) error {
		var steps clock.Steps
		text, _ := os.ReadFile(stepsFile)
		_ = json.Unmarshal(text, &steps) // there is none until the first step
		save := func() {
			text, _ := json.Marshal(steps)               // it has only numbers
			_ = atomicfile.Write(stepsFile, text, 0o600) // it is only a hint
		}
		var wrong error
		for last, setBack := time.Now(), false; ; {
			now := time.Now()
			by := clock.Moved(last, now)
			if last = now; by.Abs() > clock.Tolerated {
				log.Infof("The clock was set by %s, to %s", clock.Span(by), now.UTC().Format(time.RFC3339))
				steps.Add(by, clock.Uptime(), wrong != nil)
				setBack = setBack || by < 0
				save()
			}
			// Or one wild reading would count as the time for years to come.
			if by < -clock.Tolerated || clock.Synchronized() {
				datadir.BelieveClock(o.DataDir)
			}
			if setBack && steps.MayRestart(clock.Uptime()) {
				save()
				return supervise.Restart(errors.New("the clock was set back"))
			}
			wrong = evidence(now).Check()
			report(health.Warning(cmp.Or(wrong, steps.Check(clock.Uptime()))))
			if !supervise.Sleep(ctx, 5*time.Second) {
				return nil
			}
		}
	}}
}

// serverTime is zero on a server, and on an agent that is offline.
func (n *node) serverTime() time.Time {
	if n.Issue != nil || !n.link.Status().Connected {
		return time.Time{}
	}
	return n.link.ServerTime()
}
