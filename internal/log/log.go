// Package log writes Skerry's own log: one plain sentence a line. It is apart
// from log/slog and the standard logger because upstream's components take
// those over.
package log

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

var (
	mu    sync.Mutex // guards out
	out   io.Writer  = os.Stderr
	debug atomic.Bool
)

// SetOutput redirects the log.
func SetOutput(w io.Writer) {
	mu.Lock()
	defer mu.Unlock()
	out = w
}

// SetDebug turns Debugf on or off.
func SetDebug(on bool) { debug.Store(on) }

// Debugging reports whether Debugf writes anything.
func Debugging() bool { return debug.Load() }

// Debugf logs detail that only --debug shows.
func Debugf(format string, args ...any) {
	if Debugging() {
		write("DEBUG", format, args)
	}
}

// Infof logs something that happened.
func Infof(format string, args ...any) { write("INFO", format, args) }

// Warnf logs something that is wrong while Skerry goes on.
func Warnf(format string, args ...any) { write("WARN", format, args) }

// Errorf logs something that stopped working.
func Errorf(format string, args ...any) { write("ERROR", format, args) }

func write(level, format string, args []any) {
	// Continuation lines are indented, so that quoted text cannot pose as an entry.
	text := strings.ReplaceAll(strings.TrimSpace(fmt.Sprintf(format, args...)), "\n", "\n    ")
	Raw(fmt.Sprintf("%s %-5s %s\n", time.Now().Format("2006-01-02 15:04:05.000"), level, text))
}

// Raw logs text that is already formatted, such as a child process's log.
func Raw(text string) {
	mu.Lock()
	defer mu.Unlock()
	_, _ = io.WriteString(out, text)
}
