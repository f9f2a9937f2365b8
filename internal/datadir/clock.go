package datadir

import (
	"os"
	"strings"
	"time"

	"skerry/internal/atomicfile"
	"skerry/internal/paths"
	"skerry/internal/version"
)

const timeFile = "last-time"

// Now returns the latest of the clock, the build time and the last time saved
// in dir. A device with no battery boots in the past, and a lifetime counted
// from there would be over by the time its clock is right.
func Now(dir paths.Data) time.Time {
	saved := savedTime(dir)
	now := version.Now()
	if saved.After(now) {
		return saved
	}
	if now.Sub(saved) > 24*time.Hour {
		saveTime(dir, now)
	}
	return now
}

// BelieveClock forgets a saved time that is yet to come, unless the clock is plainly wrong.
func BelieveClock(dir paths.Data) { believe(dir, time.Now()) }

func believe(dir paths.Data, now time.Time) {
	if now.After(version.BuildTime()) && savedTime(dir).After(now) {
		saveTime(dir, now)
	}
}

func savedTime(dir paths.Data) time.Time {
	text, _ := os.ReadFile(dir.Join(timeFile))
	saved, _ := time.Parse(time.RFC3339, strings.TrimSpace(string(text)))
	return saved
}

// saveTime leaves only a hint: a full disk must not stop a start.
func saveTime(dir paths.Data, now time.Time) {
	_ = atomicfile.Write(dir.Join(timeFile), []byte(now.UTC().Format(time.RFC3339)+"\n"), 0o644)
}
