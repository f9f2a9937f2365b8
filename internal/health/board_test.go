package health

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"skerry/internal/log"
)

// logged feeds a board one report every 15 s, and returns the log's messages.
func logged(t *testing.T, reports ...error) (Status, []string) {
	t.Helper()
	var out strings.Builder
	log.SetOutput(&out)
	defer log.SetOutput(os.Stderr)
	board := NewBoard("part")
	now := time.Now()
	board.now = func() time.Time { return now }
	for _, err := range reports {
		board.Report("part", err)
		now = now.Add(15 * time.Second)
	}
	var messages []string
	for line := range strings.Lines(out.String()) {
		messages = append(messages, strings.Join(strings.Fields(line)[2:], " "))
	}
	return board.Statuses()[0], messages
}

func TestBoardLogsCausesNotBlips(t *testing.T) {
	vague, known, other := errors.New("refused"), Problemf("plug it in", "no cable"), Problemf("plug it in", "no power")
	for name, c := range map[string]struct {
		reports []error
		state   State
		want    string
	}{
		"a slow start":           {[]error{vague, nil}, OK, "INFO Started part"},
		"a stuck start":          {[]error{vague, vague, vague, vague}, Starting, "WARN part: refused"},
		"a blip":                 {[]error{nil, vague, nil, nil}, OK, "INFO Started part"},
		"an outage":              {[]error{nil, vague, vague, vague, vague, nil}, OK, "INFO Started part|ERROR part: refused|INFO part works again"},
		"a known cause":          {[]error{known, known}, Failed, "ERROR part: no cable. Fix: plug it in"},
		"causes that take turns": {[]error{known, other, known, other}, Failed, "ERROR part: no cable. Fix: plug it in|ERROR part: no power. Fix: plug it in"},
		"a warning":              {[]error{Warning(known), Warning(known)}, Warned, "INFO Started part|WARN part: no cable. Fix: plug it in"},
	} {
		status, messages := logged(t, c.reports...)
		if got := strings.Join(messages, "|"); got != c.want || status.State != c.state {
			t.Errorf("%s: state %s and log %q, want %s and %q", name, status.State, got, c.state, c.want)
		}
	}
}

func TestExplainKeepsTheContext(t *testing.T) {
	cause, fix := Explain(fmt.Errorf("eth0: %w", Problemf("plug it in", "no cable")))
	if cause != "eth0: no cable" || fix != "plug it in" {
		t.Errorf("got %q and %q", cause, fix)
	}
}
