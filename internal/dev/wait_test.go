package dev

import (
	"fmt"
	"testing"
	"time"

	"skerry/internal/health"
)

func TestHeadwayTellsSlowFromStuck(t *testing.T) {
	const steps = 20
	for name, node := range map[string]struct {
		status func(step int) health.Status
		stuck  bool
	}{
		"slow":     {func(i int) health.Status { return health.Status{Name: fmt.Sprint("part", i), State: health.OK} }, false},
		"retrying": {func(i int) health.Status { return health.Status{Name: "link", Cause: fmt.Sprint("try ", i)} }, true},
		"flapping": {func(i int) health.Status { return health.Status{State: []health.State{health.OK, health.Failed}[i%2]} }, true},
	} {
		var way headway
		now, stuck := time.Unix(0, 0), false
		for step := range steps {
			way.noteReport(now, health.Report{Components: []health.Status{node.status(step)}})
			now = now.Add(stallTimeout / 2)
			stuck = stuck || way.stuck(now)
		}
		if stuck != node.stuck {
			t.Errorf("a %s node: stuck is %v", name, stuck)
		}
	}
}
