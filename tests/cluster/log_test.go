package cluster

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

// A start should fit on one screen.
const maxStartLines = 25

func TestLogIsShortAndThenSilent(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	c.Call(t, runBehindService(t, c, harness.Pod("web", "serve")))
	started := c.Server.Log(t)
	if n := strings.Count(started, "\n"); n > maxStartLines {
		t.Errorf("the start took %d lines, want at most %d", n, maxStartLines)
	}

	waitForHeartbeats(t, c, 3)
	if idle := strings.TrimPrefix(c.Server.Log(t), started); idle != "" {
		t.Errorf("an idle cluster logged:\n%s", idle)
	}

	c.Server.Stop(t)
	calm := regexp.MustCompile(`^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} (INFO|WARN) |    )`)
	for line := range strings.Lines(c.Server.Log(t)) {
		if !calm.MatchString(line) {
			t.Errorf("a healthy run logged: %s", line)
		}
	}

	// Upstream's lines name their source file.
	debug := harness.StartCluster(t, c.Host, "--debug").Server.Log(t)
	if !strings.Contains(debug, ".go:") || strings.Count(debug, "\n") <= maxStartLines {
		t.Error("--debug shows none of upstream's log")
	}
	if strings.Contains(debug, "PRIVATE KEY") {
		t.Error("--debug logs a key")
	}
}

// waitForHeartbeats lets the cluster idle until the node has renewed its lease
// n times.
func waitForHeartbeats(t *testing.T, c *harness.Cluster, n int) {
	seen := map[int64]bool{}
	harness.Eventually(t, fmt.Sprint(n, " heartbeats"), func() error {
		lease, err := c.Client.CoordinationV1().Leases("kube-node-lease").Get(t.Context(), c.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if seen[lease.Spec.RenewTime.UnixMicro()] = true; len(seen) <= n {
			return fmt.Errorf("saw %d", len(seen)-1)
		}
		return nil
	})
}
