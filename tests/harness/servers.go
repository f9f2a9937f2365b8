package harness

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Datastore is a server's store, as `skerry status` reports it.
type Datastore struct {
	Kind    string
	Servers []string
	Members []Member
}

// Member is one server of an embedded etcd.
type Member struct {
	Name, PeerURL              string
	Leader, Learner, Reachable bool
	Lag                        uint64
	SizeBytes                  int64
}

// JoinFlags make a further server join this one.
func (c *Cluster) JoinFlags(t testing.TB) []string {
	t.Helper()
	return []string{"--server", c.URL(), "--token", c.Token(t)}
}

// StartRaft starts servers named server1, server2 and so on, on one network and
// one embedded etcd. Once it has data, a server restarts with flags alone.
func StartRaft(t testing.TB, count int, flags ...string) []*Cluster {
	t.Helper()
	lan := NewNetwork(t)
	servers := []*Cluster{StartCluster(t, lan.NewHost(t, "server1"), append([]string{"--cluster-init"}, flags...)...)}
	for len(servers) < count {
		h := lan.NewHost(t, fmt.Sprint("server", len(servers)+1))
		servers = append(servers, StartCluster(t, h, append(servers[0].JoinFlags(t), flags...)...))
	}
	return servers
}

// WaitForMembers waits until the host sees exactly the named members, all up and
// voting, and returns the leader's name.
func (h *Host) WaitForMembers(t testing.TB, names ...string) (leader string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s to see the members %v", h.Name, names), func() error {
		status, err := h.Status()
		var up []string
		leader = ""
		for _, m := range status.Datastore.Members {
			if m.Reachable && !m.Learner {
				up = append(up, m.Name)
			}
			if m.Leader {
				leader = m.Name
			}
		}
		if err != nil || leader != "" && len(status.Datastore.Members) == len(names) && slices.Equal(up, names) {
			return err
		}
		return fmt.Errorf("it sees %+v", status.Datastore.Members)
	})
	return leader
}

// StallDisk makes every write to the host's disk wait, until thaw is called or the test ends.
func (h *Host) StallDisk(t testing.TB) (thaw func()) {
	t.Helper()
	h.requireOwnDisk(t)
	// The disk thaws even if the test is killed, or its host could never be removed.
	h.Start(t, "sh", "-c", "fsfreeze --freeze / && echo frozen && sleep 300 && fsfreeze --unfreeze /").WaitForLog(t, "frozen")
	thaw = sync.OnceFunc(func() { h.Run(t, "fsfreeze", "--unfreeze", "/") })
	t.Cleanup(thaw)
	return thaw
}

// SlowDisk has the host's disk take writes for only a moment in each second,
// until restore is called, the test ends, or ten minutes have passed.
func (h *Host) SlowDisk(t testing.TB) (restore func()) {
	t.Helper()
	h.requireOwnDisk(t)
	pulses := h.Start(t, "sh", "-ec", `trap 'left=0' TERM; left=600
		while [ $((left -= 1)) -gt 0 ]; do fsfreeze --freeze /; echo frozen; sleep 1; fsfreeze --unfreeze /; sleep 0.02; done`)
	restore = sync.OnceFunc(func() { pulses.Stop(t) })
	t.Cleanup(restore)
	pulses.WaitForLog(t, "frozen")
	return restore
}

func (h *Host) requireOwnDisk(t testing.TB) {
	t.Helper()
	var disk, machine unix.Stat_t
	Must(t, unix.Stat(h.Path("/"), &disk))
	Must(t, unix.Stat(scratchParent, &machine))
	const loopMajor = 7
	if unix.Major(disk.Dev) != loopMajor || disk.Dev == machine.Dev {
		t.Fatalf("host %s has no disk image of its own", h.Name)
	}
}
