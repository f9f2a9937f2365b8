package cluster

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

const (
	raftDB     = dataDir + "/server/db"
	raftFolder = raftDB + "/etcd"
)

var raftNames = []string{"server1", "server2", "server3"}

func TestRaftGrowsFromSQLiteAndFailsOver(t *testing.T) {
	t.Parallel()
	lan := harness.NewNetwork(t)
	first := harness.StartCluster(t, lan.NewHost(t, "server1"), "--disable-agent")
	edge := first.AddAgent(t, lan.NewHost(t, "edge"))
	pod := first.RunPod(t, harness.PodOn(edge.Name, "web", "serve"))
	run := edge.Call(t, podURL(pod))
	first.Kubectl(t, "create", "secret", "generic", "password", "--from-literal=text=from SQLite")
	written := raftWrites{}
	written.add(t, first, 20)

	first.Server.Stop(t)
	first = harness.StartCluster(t, first.Host, "--disable-agent", "--cluster-init")
	expectText(t, first.Server.Log(t), "Migrated the datastore")
	servers := []*harness.Cluster{first}
	for _, name := range raftNames[1:] {
		servers = append(servers, harness.StartCluster(t, lan.NewHost(t, name), append(first.JoinFlags(t), "--disable-agent")...))
	}

	t.Run("nothing is lost", func(t *testing.T) {
		for _, c := range servers {
			written.expect(t, c)
			expectText(t, c.Kubectl(t, "get", "secret", "password", "--output=go-template={{.data.text | base64decode}}"), "from SQLite")
		}
		written.add(t, servers[2], 1)
	})
	t.Run("status shows members, leader and lag", func(t *testing.T) {
		leader := servers[2].WaitForMembers(t, raftNames...)
		if store := waitUntilHealthy(t, servers[2].Host).Datastore; store.Kind != "embedded-etcd" || !slices.Equal(store.Servers, raftNames) {
			t.Errorf("the datastore is %+v", store)
		}
		text := servers[2].Run(t, "skerry", "status")
		if !regexp.MustCompile(leader+`.*leader`).MatchString(text) || len(regexp.MustCompile(`(?m)^Member.*lag`).FindAllString(text, -1)) != len(servers) {
			t.Errorf("with %s leading, status says:\n%s", leader, text)
		}
	})
	t.Run("every server reaches the agent's pod", func(t *testing.T) {
		for _, c := range servers {
			expectReachable(t, c, pod.Name)
		}
	})
	t.Run("the agent's server loses power", func(t *testing.T) {
		waitUntilAgentKnows(t, edge, servers)
		lost, rest := splitByAgent(t, edge, servers)
		written.add(t, lost, 20)
		harness.Must(t, lost.PowerCut())
		for _, c := range rest {
			written.add(t, c, 1)
			written.expect(t, c)
		}
		waitForMember(t, rest[0], lost.Name, "to be out of reach", func(m harness.Member) bool { return !m.Reachable && !m.Leader })
		waitUntilAgentLeaves(t, edge, lost)
		rest[0].RunPod(t, harness.PodOn(edge.Name, "later", "serve"))
		for _, c := range rest {
			expectReachable(t, c, "later")
		}
	})
	expectSameRun(t, run, edge.Call(t, podURL(pod)))
}

// raftWrites are the ConfigMaps that were acknowledged, by name.
type raftWrites map[string]*corev1.ConfigMap

// add tries each write until it is acknowledged, which must be at a higher revision than all before.
func (w raftWrites) add(t *testing.T, c *harness.Cluster, count int) {
	t.Helper()
	for range count {
		var write *corev1.ConfigMap
		harness.Eventually(t, c.Name+" to take a write", func() (err error) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			write, err = createConfigMap(ctx, c, fmt.Sprint("write ", len(w)))
			return err
		})
		for _, earlier := range w {
			if revision(t, earlier) >= revision(t, write) {
				t.Fatalf("resource versions went back from %s to %s", earlier.ResourceVersion, write.ResourceVersion)
			}
		}
		w[write.Name] = write
	}
}

func (w raftWrites) expect(t *testing.T, c *harness.Cluster) {
	t.Helper()
	var list *corev1.ConfigMapList
	harness.Eventually(t, c.Name+" to list", func() (err error) {
		list, err = c.Client.CoreV1().ConfigMaps(c.Namespace).List(t.Context(), metav1.ListOptions{})
		return err
	})
	for name, want := range w {
		if !slices.ContainsFunc(list.Items, func(got corev1.ConfigMap) bool { return got.UID == want.UID && got.Data["text"] == want.Data["text"] }) {
			t.Errorf("%s has lost the write %s", c.Name, name)
		}
	}
}

func waitForMember(t *testing.T, c *harness.Cluster, name, what string, done func(harness.Member) bool) {
	t.Helper()
	harness.Eventually(t, "member "+name+" "+what, func() error {
		status, err := c.Status()
		if err == nil && !slices.ContainsFunc(status.Datastore.Members, func(m harness.Member) bool { return m.Name == name && done(m) }) {
			err = fmt.Errorf("%s sees %+v", c.Name, status.Datastore.Members)
		}
		return err
	})
}

func waitForStoreTrouble(t *testing.T, h *harness.Host, parts ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the datastore of %s to report %q", h.Name, parts), func() error {
		status, err := h.Status()
		store := status.Component("datastore")
		return errors.Join(err, harness.Contains(store.Cause+"\n"+store.Fix, parts...))
	})
}

func waitUntilAgentKnows(t *testing.T, a *harness.Agent, servers []*harness.Cluster) {
	t.Helper()
	for _, c := range servers {
		harness.Eventually(t, a.Name+" to remember "+c.Name, func() error {
			return harness.Contains(a.ReadFile(t, dataDir+"/agent/membership.json"), c.IP+":6443")
		})
	}
}

// splitByAgent returns the server that an agent uses, and the others.
func splitByAgent(t *testing.T, a *harness.Agent, servers []*harness.Cluster) (used *harness.Cluster, rest []*harness.Cluster) {
	t.Helper()
	address := a.WaitForLink(t, true).Link.Server
	i := slices.IndexFunc(servers, func(c *harness.Cluster) bool { return strings.HasSuffix(c.URL(), address) })
	if i < 0 {
		t.Fatalf("%s uses %s, which is no server", a.Name, address)
	}
	return servers[i], slices.Delete(slices.Clone(servers), i, i+1)
}

func waitUntilAgentLeaves(t *testing.T, a *harness.Agent, c *harness.Cluster) {
	t.Helper()
	harness.Eventually(t, a.Name+" to leave "+c.Name, func() error {
		status, err := a.Status()
		if link := status.Link; err == nil && (!link.Connected || link.Via != "" || link.Server == c.IP+":6443") {
			err = fmt.Errorf("its link is %+v", link)
		}
		return err
	})
}
