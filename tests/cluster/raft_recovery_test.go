package cluster

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

func TestControlRaftReset(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	servers := harness.StartRaft(t, 3, "--disable-agent")
	edge := servers[0].AddAgent(t, servers[0].LAN.NewHost(t, "edge"))
	pod := servers[0].RunPod(t, harness.PodOn(edge.Name, "web", "serve"))
	run := edge.Call(t, podURL(pod))
	survivor, lost := servers[1], []*harness.Cluster{servers[0], servers[2]}
	written := raftWrites{}
	written.add(t, survivor, 20)
	for _, c := range lost {
		harness.Must(t, c.PowerCut())
	}
	waitForStoreTrouble(t, survivor.Host, "no quorum", "--cluster-reset")

	reset := []string{"server", "--disable-agent", "--cluster-reset"}
	_, err := survivor.Try("skerry", reset...)
	expectError(t, err, "Fix: ") // it still runs
	survivor.Server.Stop(t)
	for _, want := range []string{"now the only member", "has already been reset"} {
		process := survivor.Start(t, "skerry", reset...)
		if code := process.Wait(t); code != 0 {
			t.Fatalf("the reset ended with code %d", code)
		}
		expectText(t, process.Log(t), want)
		expectOneOldStore(t, survivor.Host, "etcd/member/wal")
	}

	// Its flags still name a server that is gone.
	survivor = harness.StartCluster(t, survivor.Host, "--disable-agent", "--server", lost[0].URL(), "--token", survivor.Token(t))
	survivor.WaitForMembers(t, survivor.Name)
	written.expect(t, survivor)
	written.add(t, survivor, 5)
	expectReachable(t, survivor, pod.Name)

	joining := append([]string{"server", "--disable-agent"}, survivor.JoinFlags(t)...)
	for _, c := range lost {
		harness.Must(t, c.Boot())
		stale := c.Start(t, "skerry", joining...)
		waitForStoreTrouble(t, c.Host, "no quorum", "if another was reset, move "+raftFolder)
		stale.Stop(t)
		c.Run(t, "rm", "-r", raftFolder)
		c = harness.Connect(t, c.Host, c.Start(t, "skerry", joining...))
		written.expect(t, c)
		written.add(t, c, 1)
		expectReachable(t, c, pod.Name)
	}
	survivor.WaitForMembers(t, raftNames...)
	expectSameRun(t, run, edge.Call(t, podURL(pod)))
}

func expectOneOldStore(t *testing.T, h *harness.Host, holding string) {
	t.Helper()
	old, err := filepath.Glob(h.Path(raftDB + "/old-*/" + holding))
	if err != nil || len(old) != 1 {
		t.Errorf("the old data is kept in %v, %v; want one place", old, err)
	}
}

func TestControlRaftSpace(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	const quota = 32 << 20
	flags := []string{"--disable-agent", fmt.Sprint("--etcd-arg=quota-backend-bytes=", quota)}
	servers := harness.StartRaft(t, 3, flags...)
	c, written := servers[0], raftWrites{}
	written.add(t, c, 5)
	maps := c.Client.CoreV1().ConfigMaps(c.Namespace)
	count := 0
	bulk := func(name string) *corev1.ConfigMap {
		count++
		return &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"bulk": "yes"}},
			Data:       map[string]string{"text": fmt.Sprint(count, strings.Repeat("x", 1_000_000))},
		}
	}
	rewrite := func(t *testing.T, bytes int) {
		for range bytes >> 20 {
			harness.Eventually(t, "a large write", func() error {
				_, err := maps.Update(t.Context(), bulk("rewritten"), metav1.UpdateOptions{})
				return err
			})
		}
	}
	_, err := maps.Create(t.Context(), bulk("rewritten"), metav1.CreateOptions{})
	harness.Must(t, err)

	t.Run("history that fills the database is dropped", func(t *testing.T) {
		rewrite(t, quota*3/2)
		expectText(t, servers[0].Server.Log(t)+servers[1].Server.Log(t)+servers[2].Server.Log(t), "etcd was full")
	})
	t.Run("waste is defragmented", func(t *testing.T) {
		// The API server's own compaction is five minutes away.
		c.Server.Stop(t)
		compacting := append(flags, "--kube-apiserver-arg=etcd-compaction-interval=2s")
		harness.Eventually(t, "a database that is mostly history", func() error {
			_, err := servers[1].Client.CoreV1().ConfigMaps(c.Namespace).Update(t.Context(), bulk("rewritten"), metav1.UpdateOptions{})
			status, statusErr := servers[1].Status()
			if err = errors.Join(err, statusErr); err == nil && status.Datastore.Members[1].SizeBytes < quota*3/4 {
				err = fmt.Errorf("the members are %+v", status.Datastore.Members)
			}
			return err
		})
		*c = *harness.StartCluster(t, c.Host, compacting...)
		for _, s := range servers {
			s.Server.WaitForLog(t, "Defragmented etcd")
			waitForMember(t, c, s.Name, "to be small", func(m harness.Member) bool { return m.Reachable && m.SizeBytes < quota/2 })
		}
	})
	t.Run("a database full of objects takes deletions", func(t *testing.T) {
		harness.Eventually(t, "status to say so", func() error {
			for err := error(nil); err == nil; {
				_, err = maps.Create(t.Context(), bulk(fmt.Sprint("bulk-", count)), metav1.CreateOptions{})
			}
			status, _ := c.Status() // an empty one has no warning
			return harness.Contains(status.Component("datastore").Cause, "limit of 32 MiB", "only deletions")
		})
		c.Kubectl(t, "delete", "configmaps", "--selector=bulk", "--wait=false")
		for _, s := range servers {
			written.add(t, s, 1)
			waitUntilHealthy(t, s.Host)
		}
	})
	written.expect(t, servers[2])
}
