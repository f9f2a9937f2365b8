package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"skerry/internal/nshost"
	"skerry/tests/harness"
)

func TestOnlyAQuietControlProcessDelaysItsTimers(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	slackOf := func(process any) string {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%v/timerslack_ns", process))
		harness.Must(t, err)
		return strings.TrimSpace(string(text))
	}
	usual, control := slackOf("self"), hostProcesses(t, c.Host, isControl)[0].PID
	expectSlack := func(want string) error {
		if got := slackOf(control); got != want {
			return fmt.Errorf("the slack is %s ns", got)
		}
		return nil
	}

	harness.Eventually(t, "timers to be delayed", func() error { return expectSlack("50000000") })
	isNode := func(p nshost.Process) bool { return len(p.Args) > 1 && p.Args[1] == "server" }
	if node := slackOf(hostProcesses(t, c.Host, isNode)[0].PID); node != usual {
		t.Errorf("containers would inherit a slack of %s ns", node)
	}
	harness.Eventually(t, "a load to make them exact", func() error {
		c.Kubectl(t, "get", "--raw=/metrics")
		return expectSlack(usual)
	})
}
