package upgrade

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"skerry/internal/log"
	"skerry/internal/release"
	"skerry/internal/supervise"
)

// MaxStarts is how many starts a new release gets.
const MaxStarts = 3

// Trial judges a new binary.
type Trial struct {
	// Run runs a binary as Skerry until it ends, and stops it when ctx ends.
	// It returns nil if the binary stopped because somebody asked it to.
	Run func(ctx context.Context, binary string) error
	// Health returns why the running Skerry is not healthy, but for the excused components.
	Health func(ctx context.Context, excused []string) error
	// Poll is the time between two looks at its health.
	Poll time.Duration
}

// Outcome is what the installed binary is to do after Hold.
type Outcome int

// The outcomes.
const (
	// Stay means that this binary is the one to run.
	Stay Outcome = iota
	// Switched means that the installed binary is now the new one.
	Switched
	// Stopped means that Skerry was asked to stop. The trial goes on at the next start.
	Stopped
)

var (
	errPassed    = errors.New("passed")
	errUnhealthy = errors.New("it did not become healthy")
)

// Hold holds the trial that is due, if one is. The installed binary calls it as it starts.
func (t Trial) Hold(ctx context.Context, in Installation) (Outcome, error) {
	in.reclaim(ctx)
	if r, err := in.read(); err != nil || r.State != OnTrial {
		return Stay, nil //nolint:nilerr // no record is a reason not to start
	}
	lock, err := in.lock(ctx)
	if errors.Is(err, ErrBusy) {
		return Stay, err
	}
	if err != nil {
		return Stay, nil //nolint:nilerr // nor is a disk that cannot be used
	}
	defer lock.Close()
	r, _ := in.read()
	if r.State != OnTrial {
		return Stay, nil
	}
	switch installed, _ := release.Inspect(string(in)); installed.Digest {
	case r.To.Digest: // the power failed just after the switch
		_ = os.Remove(in.file(nextSuffix))
		return Stay, in.confirm(r)
	case r.From.Digest:
		err = t.attempt(ctx, in, &r)
	default:
		err = errors.New("the installed binary was replaced meanwhile")
	}
	if err == nil {
		return Stopped, nil
	}
	if errors.Is(err, errPassed) {
		if err = in.confirm(r); err == nil {
			log.Infof("The upgrade to %s is confirmed", r.To.Version)
			return Switched, nil
		}
	}
	log.Warnf("The upgrade to %s is rolled back, and %s runs again: %v", r.To.Version, r.From.Version, err)
	if err := in.abandon(r, err); err != nil {
		log.Warnf("Cannot record that: %v", err)
	}
	return Stay, nil
}

// attempt returns errPassed, nil after a stop on request, or why the new binary has failed.
func (t Trial) attempt(ctx context.Context, in Installation, r *record) error {
	switch staged, err := release.Inspect(in.file(nextSuffix)); {
	case errors.Is(err, os.ErrNotExist):
		return errCalledOff
	case staged.Digest != r.To.Digest:
		return errors.New("its file is damaged")
	}
	for r.Starts < MaxStarts {
		// What a power cut would leave.
		r.Starts, r.Cause = r.Starts+1, "the machine went down"
		if err := in.write(*r); err != nil {
			return fmt.Errorf("its start cannot be counted: %w", err)
		}
		log.Infof("Trying %s in place of %s (start %d of %d)", r.To.Version, r.From.Version, r.Starts, MaxStarts)
		switch err := t.start(ctx, in, r.Attempt); {
		case err == nil:
			r.Starts, r.Cause = r.Starts-1, ""
			_ = in.write(*r) // at worst this start counts
			return nil
		case errors.Is(err, errPassed), errors.Is(err, errUnhealthy), errors.Is(err, errCalledOff):
			return err
		default:
			log.Warnf("%s stopped: %v", r.To.Version, err)
			r.Cause = err.Error()
		}
	}
	return fmt.Errorf("it failed %d starts; at the last, %s", MaxStarts, r.Cause)
}

func (t Trial) start(ctx context.Context, in Installation, a Attempt) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(t.judge(running, in, a)) }()
	err := t.Run(running, in.file(nextSuffix))
	switch {
	case ctx.Err() != nil:
		return nil
	case running.Err() != nil:
		return context.Cause(running)
	}
	return err
}

// judge goes by the monotonic clock, which setting the time does not move.
func (t Trial) judge(ctx context.Context, in Installation, a Attempt) error {
	began := time.Now()
	for lastBad := began; supervise.Sleep(ctx, t.Poll); {
		if _, err := os.Stat(in.file(nextSuffix)); errors.Is(err, os.ErrNotExist) {
			return errCalledOff
		}
		switch err := t.Health(ctx, a.Excused); {
		case err == nil && time.Since(lastBad) > a.Watch:
			return errPassed
		case err != nil && time.Since(began) > a.Timeout:
			return fmt.Errorf("%w within %s: %w", errUnhealthy, a.Timeout, err)
		case err != nil:
			lastBad = time.Now()
		}
	}
	return nil
}
