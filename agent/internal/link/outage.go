package link

import (
	"os"
	"time"

	"skerry/internal/atomicfile"
)

// outage is a file that says since when the link has been down, so that the
// answer outlasts reboots. It is only for people to read, so errors are ignored.
type outage string

func (o outage) since() time.Time {
	var since time.Time
	if text, _ := os.ReadFile(string(o)); since.UnmarshalText(text) != nil || since.After(time.Now()) {
		return time.Now()
	}
	return since
}

func (o outage) begin(since time.Time) {
	if text, err := since.MarshalText(); err == nil && o != "" {
		_ = atomicfile.Write(string(o), text, 0o644)
	}
}

func (o outage) end() { _ = os.Remove(string(o)) }
