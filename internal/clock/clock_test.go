package clock

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

const day = 24 * time.Hour

func expect(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestEvidence(t *testing.T) {
	built := time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC)
	now := built.Add(30 * day)
	for want, e := range map[string]Evidence{
		"":                                 {Now: now, Seen: now.Add(time.Minute), Server: now.Add(-time.Minute)},
		"reads 1970-01-01, before this":    {Now: time.Unix(9, 0), Server: now},
		"400 days ahead of the server's":   {Now: now, Server: now.Add(-400 * day)},
		"5 minutes behind the server's":    {Now: now, Server: now.Add(5 * time.Minute)},
		"2030-03-31, but has read 2030-04": {Now: now, Seen: now.Add(2 * day)},
	} {
		e.Built = built
		expect(t, e.Check(), want)
	}
}

func TestSteps(t *testing.T) {
	var s Steps
	s.Add(9000*day, time.Minute, true)
	expect(t, s.Check(time.Minute), "")
	s.Add(365*day, 2*time.Minute, false)
	expect(t, s.Check(time.Hour), "set forward by 365 days")
	expect(t, s.Check(2*time.Hour), "")
	s.Add(-3*time.Hour, 2*time.Hour, false)
	expect(t, s.Check(2*time.Hour), "set back by 3 hours")
	s.Add(3*time.Hour, 2*time.Hour, false)
	expect(t, s.Check(2*time.Hour), "")

	if !s.MayRestart(time.Minute) || s.MayRestart(2*time.Minute) || !s.MayRestart(7*time.Minute) {
		t.Error("restarts are not five minutes apart")
	}
}

func TestRemote(t *testing.T) {
	var r Remote
	if r.Note(http.Header{"Date": {"soon"}}); time.Since(r.Now()).Abs() > time.Hour {
		t.Errorf("an unheard clock reads %s", r.Now())
	}
	r.Note(http.Header{"Date": {"Thu, 01 Jan 1970 00:01:00 GMT"}})
	if r.Note(http.Header{}); r.Now().Year() != 1970 {
		t.Errorf("a clock in 1970 reads %s", r.Now())
	}
}
