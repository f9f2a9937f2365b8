package config

import (
	"strconv"
	"strings"
	"time"

	"skerry/internal/health"
)

// Grace is how long pods stay bound to a node that is out of reach: "forever",
// or a time such as 90m, 12h or 7d. Empty is none.
type Grace string

const forever = "forever"

// ParseGrace checks a Grace.
func ParseGrace(text string) (Grace, error) {
	text = strings.ToLower(text)
	if _, ok := graceTime(text); !ok && text != forever {
		return "", health.Problemf("give a time such as 90m, 12h or 7d, or forever", "not a time")
	}
	return Grace(text), nil
}

// Seconds returns the grace's length, unless it has no end.
func (g Grace) Seconds() (seconds int64, endless bool) {
	d, _ := graceTime(string(g))
	return int64(d / time.Second), g == forever
}

func graceTime(text string) (time.Duration, bool) {
	if digits, ok := strings.CutSuffix(text, "d"); ok {
		days, err := strconv.ParseUint(digits, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	d, err := time.ParseDuration(text)
	return d, err == nil && d >= 0
}
