package clock

import (
	"time"

	"skerry/internal/health"
)

const (
	// Tolerated is the largest step that upstream's components take in their
	// stride. A node that seems silent for 50 s is taken for dead.
	Tolerated = 30 * time.Second
	// noteworthy is the smallest error that needs telling where no other clock disagrees.
	noteworthy = time.Hour
	// maxSkew is twice what Kubernetes allows a token, for answers take time.
	maxSkew = 2 * time.Minute
	// restartGap keeps two sources of time that fight from keeping a node down.
	restartGap = 5 * time.Minute
)

// Evidence is what a machine can hold against its clock.
type Evidence struct {
	Now time.Time
	// Built and Seen have passed: the binary's build, and the latest reading of this clock.
	Built, Seen time.Time
	// Server is what the server's clock reads, if there is one to ask.
	Server time.Time
}

// Check returns what is wrong with the clock, if anything is known to be.
func (e Evidence) Check() error {
	skew := e.Now.Sub(e.Server)
	switch {
	case e.Now.Before(e.Built.Add(-noteworthy)):
		return health.Problemf("set the time with NTP or `date -s`; Skerry follows by itself",
			"the clock reads %s, before this binary was built; pods run, but registries' certificates may be refused", date(e.Now))
	case !e.Server.IsZero() && skew > maxSkew:
		return health.Problemf("give both machines a source of time", "the clock is %s ahead of the server's; pods run, but logs, exec and their calls to the API may fail", Span(skew))
	case !e.Server.IsZero() && skew < -maxSkew:
		return health.Problemf("give both machines a source of time", "the clock is %s behind the server's", Span(skew))
	case e.Now.Before(e.Seen.Add(-noteworthy)):
		return health.Problemf("set the time with NTP or `date -s`; if it is right, remove last-time from the data directory",
			"the clock reads %s, but has read %s before", date(e.Now), date(e.Seen))
	}
	return nil
}

func date(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Steps is what a node remembers of its clock being set since the host booted.
// Its moments are uptimes.
type Steps struct {
	// By is the sum of the recent steps, and At the moment of the last.
	By, At time.Duration
	// Restarted is when the node last started afresh because of one.
	Restarted time.Duration
}

// Add notes a step. One that corrects a clock known to be wrong is no news.
func (s *Steps) Add(by, uptime time.Duration, wasWrong bool) {
	if s.Check(uptime) == nil {
		s.By = 0
	}
	if s.By, s.At = s.By+by, uptime; wasWrong {
		s.By = 0
	}
}

// Check tells for an hour of a large step, since nothing says which side of it was right.
func (s *Steps) Check(uptime time.Duration) error {
	if s.By.Abs() < noteworthy || uptime-s.At > time.Hour {
		return nil
	}
	way := "forward"
	if s.By < 0 {
		way = "back"
	}
	return health.Problemf("none is needed if it is right now", "the clock was set %s by %s within the last hour", way, Span(s.By))
}

// MayRestart reports whether the node may start afresh now, and if so notes that it does.
func (s *Steps) MayRestart(uptime time.Duration) bool {
	if s.Restarted != 0 && uptime-s.Restarted < restartGap {
		return false
	}
	s.Restarted = uptime
	return true
}
