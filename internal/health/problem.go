package health

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Problem is an error that knows its remedy.
type Problem struct {
	Cause error
	Fix   string
}

// Problemf returns a Problem whose cause is formatted as by fmt.Errorf.
func Problemf(fix, format string, args ...any) error {
	return &Problem{Cause: fmt.Errorf(format, args...), Fix: fix}
}

func (p *Problem) Error() string { return p.Cause.Error() + fixSeparator + p.Fix }

func (p *Problem) Unwrap() error { return p.Cause }

const fixSeparator = ". Fix: "

// Explain splits an error into its cause and, if it has one, its fix.
func Explain(err error) (cause, fix string) {
	var p *Problem
	if !errors.As(err, &p) {
		return err.Error(), ""
	}
	return strings.Replace(err.Error(), fixSeparator+p.Fix, "", 1), p.Fix
}

// Summarize joins problems, and keeps each fix beside its cause when there are
// several. Otherwise the first one's would be shown as the fix for all.
func Summarize(fix string, problems ...error) error {
	err := errors.Join(problems...)
	if err == nil || !strings.Contains(err.Error(), "\n") {
		return err
	}
	return Problemf(fix, "%s", err.Error())
}

// Warning marks err as something that leaves its component working. It
// returns nil for nil.
func Warning(err error) error {
	if err == nil {
		return nil
	}
	return warning{err}
}

// IsWarning reports whether err leaves its component working.
func IsWarning(err error) bool { return errors.As(err, new(warning)) }

type warning struct{ error }

func (w warning) Unwrap() error { return w.error }

// WarnIfLasting adapts report for work that others can do without for a while:
// its errors become warnings, once they have gone on for some time.
func WarnIfLasting(report func(error)) func(error) {
	var since time.Time
	return func(err error) {
		if err == nil || since.IsZero() {
			since = time.Now()
		}
		if time.Since(since) < grace {
			report(nil)
		} else {
			report(Warning(err))
		}
		if err == nil {
			since = time.Time{}
		}
	}
}

// Passing marks err as one that may well be over soon, and is not worth
// logging yet, although it has a fix.
func Passing(err error) error { return passing{err} }

type passing struct{ error }

func (p passing) Unwrap() error { return p.error }
