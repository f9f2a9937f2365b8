package health

import (
	"errors"
	"fmt"
	"slices"
)

// Report is the answer to `skerry status`.
type Report struct {
	Healthy    bool     `json:"healthy"`
	Components []Status `json:"components"`
}

// NewReport sums up statuses.
func NewReport(statuses []Status) Report {
	broken := slices.ContainsFunc(statuses, func(s Status) bool { return !s.State.Works() })
	return Report{Healthy: !broken, Components: statuses}
}

// Err describes the first component that does not work.
func (r Report) Err() error {
	for _, s := range r.Components {
		switch {
		case s.State.Works():
		case s.Cause == "":
			return errors.New(s.Name + " is starting")
		default:
			return fmt.Errorf("%s: %s", s.Name, s.Cause)
		}
	}
	return nil
}

// Broken names the components that do not work.
func (r Report) Broken() (names []string) {
	for _, s := range r.Components {
		if !s.State.Works() {
			names = append(names, s.Name)
		}
	}
	return names
}
