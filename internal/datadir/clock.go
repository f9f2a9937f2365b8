package datadir

import (
	"os"
	"strings"
	"time"

	"skerry/internal/atomicfile"
	"skerry/internal/paths"
	"skerry/internal/version"
)

// Now returns the latest of the clock, the build time and the last time saved
// in dir. A device with no battery boots in the past, and a lifetime counted
// from there would be over by the time its clock is right.
func Now(dir paths.Data) time.Time {
	path := dir.Join("last-time")
	text, _ := os.ReadFile(path)
	saved, _ := time.Parse(time.RFC3339, strings.TrimSpace(string(text)))

	now := time.Now()
	for _, passed := range []time.Time{version.BuildTime(), saved} {
		if passed.After(now) {
			now = passed
		}
	}
	if now.Sub(saved) > 24*time.Hour {
		// Only a hint: a full disk must not stop a start.
		_ = atomicfile.Write(path, []byte(now.UTC().Format(time.RFC3339)+"\n"), 0o644)
	}
	return now
}
