package supervise

import "errors"

var (
	// ErrBadSettings marks errors that end a process with ExitBadSettings.
	ErrBadSettings = errors.New("bad settings")
	// ErrRestart marks a component's request for a fresh process.
	ErrRestart = errors.New("restart")
)

// BadSettings marks err as ErrBadSettings and keeps its text.
func BadSettings(err error) error { return marked{err, ErrBadSettings} }

// Restart marks reason as ErrRestart and keeps its text.
func Restart(reason error) error { return marked{reason, ErrRestart} }

type marked struct {
	error
	mark error
}

func (m marked) Unwrap() []error { return []error{m.error, m.mark} }
