package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

// raftSite is three servers, each with a node, and an agent. Each step leaves them all up.
type raftSite struct {
	servers []*harness.Cluster
	edge    *harness.Agent
	written raftWrites
}

func TestControlRaftFaults(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	s := &raftSite{servers: harness.StartRaft(t, 3), written: raftWrites{}}
	s.edge = s.servers[0].AddAgent(t, s.servers[0].LAN.NewHost(t, "edge"))
	pod := s.servers[0].RunPod(t, harness.PodOn(s.edge.Name, "web", "serve"))
	run := s.edge.Call(t, podURL(pod))
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"a disk stalls", s.stallDisk}, // first, while one server has the agent and every lead
		{"a minority refuses writes", s.cutOffOne},
		{"a server is removed and joins again", s.removeAndRejoin},
		{"a server is removed while it is down", s.removeStopped},
		{"a server gets a new address", s.moveOne},
	} {
		if !t.Run(step.name, func(t *testing.T) {
			step.run(t)
			for _, c := range s.servers {
				c.WaitForMembers(t, raftNames...)
				s.written.add(t, c, 1)
				s.written.expect(t, c)
				expectReachable(t, c, pod.Name)
			}
			expectSameRun(t, run, s.edge.Call(t, podURL(pod)))
		}) {
			return
		}
	}
}

func waitUntilWritesAreRefused(t *testing.T, c *harness.Cluster) {
	t.Helper()
	harness.Eventually(t, c.Name+" to refuse writes", func() error {
		_, err := createConfigMap(t.Context(), c, "refused")
		if !apierrors.IsServiceUnavailable(err) {
			return fmt.Errorf("a write gives %v", err)
		}
		return harness.Contains(err.Error(), "refuses writes")
	})
}

func (s *raftSite) cutOffOne(t *testing.T) {
	alone, rest := splitByAgent(t, s.edge, s.servers)
	pod := alone.RunPod(t, harness.PodOn(alone.Name, "local", "serve"))
	expectReachable(t, rest[0], pod.Name)
	run := alone.Call(t, podURL(pod))

	// The agent still reaches all three.
	alone.LAN.Partition(t, []*harness.Host{alone.Host}, []*harness.Host{rest[0].Host, rest[1].Host})
	defer alone.LAN.Heal(t)
	waitForStoreTrouble(t, alone.Host, "no quorum", "--cluster-reset")
	waitUntilWritesAreRefused(t, alone)
	s.written.add(t, rest[0], 5)
	waitUntilAgentLeaves(t, s.edge, alone)
	expectReachable(t, rest[1], "web")
	expectSameRun(t, run, alone.Call(t, podURL(pod)))

	alone.LAN.Heal(t)
	waitUntilHealthy(t, alone.Host)
	expectReachable(t, rest[0], pod.Name)
	expectSameRun(t, run, alone.Call(t, podURL(pod)))
}

func (s *raftSite) stallDisk(t *testing.T) {
	stalled, rest := splitByAgent(t, s.edge, s.servers)
	control := hostProcesses(t, stalled.Host, isControl)
	thaw := stalled.StallDisk(t)
	waitForStoreTrouble(t, stalled.Host, "refuses writes")
	waitUntilWritesAreRefused(t, stalled)
	s.written.add(t, rest[0], 5)
	waitUntilAgentLeaves(t, s.edge, stalled)
	// This takes a scheduler and a controller manager, wherever they ran before.
	elsewhere := rest[0].InNewNamespace(t)
	pod := harness.Pod("scheduled", "serve")
	pod.Spec.NodeSelector = map[string]string{"kubernetes.io/hostname": s.edge.Name}
	elsewhere.RunPod(t, pod)

	thaw()
	waitUntilHealthy(t, stalled.Host)
	if now := hostProcesses(t, stalled.Host, isControl); len(control) != 1 || len(now) != 1 || now[0].PID != control[0].PID {
		t.Errorf("the control process was %v, and is %v", control, now)
	}
}

func (s *raftSite) removeAndRejoin(t *testing.T) {
	i := slices.Index(raftNames, s.servers[0].WaitForMembers(t, raftNames...))
	leader, other, down := s.servers[i], s.servers[(i+1)%3], s.servers[(i+2)%3]
	down.Server.Stop(t)
	_, err := other.TryKubectl("", "delete", "node", leader.Name)
	expectError(t, err, "would break etcd's quorum", "bring back "+down.Name)
	*down = *harness.StartCluster(t, down.Host)
	leader.WaitForMembers(t, raftNames...)

	leader.Kubectl(t, "delete", "node", leader.Name, "--wait=false")
	expectGivesUp(t, leader.Server, "removed from its cluster")
	s.expectGone(t, leader, other)
	s.rejoin(t, leader, other)
}

func (s *raftSite) removeStopped(t *testing.T) {
	gone, other := s.servers[1], s.servers[2]
	gone.Server.Stop(t)
	s.written.add(t, other, 1)
	other.Kubectl(t, "delete", "node", gone.Name)
	s.expectGone(t, gone, other)
	s.rejoin(t, gone, other)
}

func (s *raftSite) expectGone(t *testing.T, gone, other *harness.Cluster) {
	t.Helper()
	left := slices.DeleteFunc(slices.Clone(raftNames), func(name string) bool { return name == gone.Name })
	other.WaitForMembers(t, left...)
	harness.Eventually(t, gone.Name+" to be off the list", func() error {
		status, err := other.Status()
		if err == nil && !slices.Equal(status.Datastore.Servers, left) {
			err = fmt.Errorf("the servers are %v", status.Datastore.Servers)
		}
		return err
	})
	expectServerRefusal(t, gone.Host, nil, "removed from its cluster", raftFolder)
	if _, err := other.Client.CoreV1().Nodes().Get(t.Context(), gone.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("getting the removed server's Node gives %v", err)
	}
	s.written.add(t, other, 5)
}

func (s *raftSite) rejoin(t *testing.T, c, through *harness.Cluster) {
	t.Helper()
	c.Run(t, "rm", "-r", raftFolder)
	*c = *harness.StartCluster(t, c.Host, through.JoinFlags(t)...)
	through.WaitForNode(t, c.Name, "to be ready", harness.IsNodeReady)
}

func (s *raftSite) moveOne(t *testing.T) {
	moved, rest := splitByAgent(t, s.edge, s.servers)
	moveHost(t, moved.Host, "192.0.2.99")
	waitForMember(t, rest[0], moved.Name, "to have its new address", func(m harness.Member) bool { return m.Reachable && strings.Contains(m.PeerURL, moved.IP) })
	waitUntilAgentKnows(t, s.edge, s.servers)

	// It must count for the quorum again.
	rest[0].Server.Stop(t)
	s.written.add(t, moved, 5)
	*rest[0] = *harness.StartCluster(t, rest[0].Host)
}
