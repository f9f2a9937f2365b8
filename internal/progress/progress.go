// Package progress shows long work on one line of a terminal.
package progress

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// Show keeps the latest text on one line of standard error, if that is a
// terminal. Empty text clears the line.
func Show(text string) {
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || width == 0 {
		return
	}
	line := []rune(strings.Join(strings.Fields(text), " "))
	fmt.Fprint(os.Stderr, "\r\x1b[K", string(line[:min(len(line), width-1)]))
}

// Meter is a Writer that shows how much has been written to it.
type Meter struct {
	What string
	// Total is 0 if it is unknown.
	Done, Total int64

	shown time.Time
}

func (m *Meter) Write(p []byte) (int, error) {
	if m.Done += int64(len(p)); time.Since(m.shown) > 100*time.Millisecond {
		m.shown = time.Now()
		text := m.What + ": " + Size(m.Done)
		if m.Total > 0 {
			text += fmt.Sprintf(" of %s (%d%%)", Size(m.Total), 100*m.Done/m.Total)
		}
		Show(text)
	}
	return len(p), nil
}

// Size is a number of bytes, for people.
func Size(bytes int64) string {
	switch {
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	case bytes < 1<<30:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.2f GiB", float64(bytes)/(1<<30))
}
