package cluster

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

// cutsPerHost is how many starts of a new host are cut, each on what the last left.
const cutsPerHost = 3

// startAmidCuts cuts starts of Skerry, and returns the first that is left to run.
// Each ends with one of the texts in its log. inspect sees the disk after each cut.
func (x *cutter) startAmidCuts(t *testing.T, h *harness.Host, name string, args []string, inspect func(), ends ...string) (p *harness.Process) {
	t.Helper()
	begin := func() func() bool {
		p = h.Start(t, "skerry", args...)
		return logged(t, p, append(ends, harness.ReadyLine)...)
	}
	for cuts := 0; cuts < cutsPerHost && x.more(); cuts++ {
		span := x.spans[name]
		if !x.during(t, h, name, begin) {
			if cuts > 0 {
				x.spans[name] = span // one that goes on from another has less to do
			}
			return p
		}
		inspect()
	}
	begin()
	return p
}

func (x *cutter) firstStart(t *testing.T, h *harness.Host, flags ...string) *harness.Cluster {
	h.AddWorkloadImages(t)
	h.Sync(t) // from here on, only Skerry makes anything durable
	var token string
	expectSameToken := func() { // it pins the CA, and somebody may have copied it
		if token == "" && h.Exists(harness.TokenFile) {
			token = h.ReadFile(t, harness.TokenFile)
		}
		if token != "" && h.ReadFile(t, harness.TokenFile) != token {
			t.Fatal("the token has changed")
		}
	}
	c := x.verify(t, h, x.startAmidCuts(t, h, "first start", append([]string{"server"}, flags...), expectSameToken))
	expectSameToken()
	return c
}

func (x *cutter) firstStarts(t *testing.T, flags ...string) {
	x.onNewHosts(t, func(t *testing.T, _ string) {
		c := x.firstStart(t, harness.NewHost(t), flags...)
		if len(flags) == 0 {
			expectWorkingNode(t, c, c.Host)
		}
	})
}

// onNewHosts runs subtests, which each remove their hosts, until the cuts are made.
func (x *cutter) onNewHosts(t *testing.T, run func(t *testing.T, name string)) {
	for i := 1; x.more(); i++ {
		name := fmt.Sprint("host", i)
		step(t, name, func(t *testing.T) { run(t, name) })
	}
}

func expectWorkingNode(t *testing.T, c *harness.Cluster, h *harness.Host) {
	t.Helper()
	h.Call(t, podURL(c.RunPod(t, harness.PodOn(h.Name, h.Name, "serve"))))
	waitUntilHealthy(t, h)
	expectNoLeaks(t, c, h, true)
}

func cutAgentJoins(t *testing.T, x *cutter) {
	c := harness.StartCluster(t, harness.NewHost(t), noNode)
	x.onNewHosts(t, func(t *testing.T, name string) {
		h, args := c.LAN.NewHost(t, name), append([]string{"agent"}, c.JoinFlags(t)...)
		h.AddWorkloadImages(t)
		h.Sync(t)
		var agent *harness.Process
		if x.made < x.want/3 { // or few would fall in the exchange of keys, which is short
			agent = x.startAmidCuts(t, h, "getting certificates", args, func() {}, "Joined the cluster")
		} else {
			agent = x.startAmidCuts(t, h, "join", args, func() {})
		}
		agent.WaitForLog(t, harness.ReadyLine)
		expectWorkingNode(t, c, h)
		harness.Must(t, c.Client.CoreV1().Nodes().Delete(t.Context(), name, metav1.DeleteOptions{}))
	})
}

func cutServerJoins(t *testing.T, x *cutter) {
	x.onNewHosts(t, func(t *testing.T, name string) {
		c := harness.StartRaft(t, 1, noNode)[0]
		write, err := createConfigMap(t.Context(), c, "before the join")
		harness.Must(t, err)
		clear(x.acknowledged)
		x.acknowledged[write.Name] = write
		h := c.LAN.NewHost(t, name)
		h.Sync(t)
		x.verify(t, h, x.startAmidCuts(t, h, "join", append([]string{"server", noNode}, c.JoinFlags(t)...), func() {}))
		c.WaitForMembers(t, name, c.Name)
	})
}
