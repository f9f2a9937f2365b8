package cluster

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/tests/harness"
)

// carrySnapshot copies a snapshot to another host, and returns its path there.
func carrySnapshot(t *testing.T, from, to *harness.Host, file string) string {
	t.Helper()
	carried := "/var/spare/" + path.Base(file)
	to.WriteFile(t, carried, from.ReadFile(t, file), 0o600)
	return carried
}

func expectDatastoreAfterRestore(t *testing.T, c *harness.Cluster, kind string) {
	t.Helper()
	if got := waitUntilHealthy(t, c.Host).Datastore; got.Kind != kind || len(got.Servers) != 1 {
		t.Errorf("the datastore is %+v, want %s with one server", got, kind)
	}
}

func TestControlSnapshotRebuildsOnNewMachines(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	lan, token := c.LAN, c.Token(t)
	early, late := lan.NewHost(t, "early"), lan.NewHost(t, "late")
	c.AddAgent(t, early)
	seedSnapshotData(t, c)
	c.RunPod(t, withSecret(harness.PodOn(early.Name, "web", "serve"), "kept"))
	containers := waitForContainers(t, early, "web", 1)
	file := saveSnapshot(t, c.Host)
	c.AddAgent(t, late)
	seen := setSnapshotMarker(t, c, "in no snapshot")
	second, third := lan.NewHost(t, "second"), lan.NewHost(t, "third")

	expectAgentsBack := func(t *testing.T, pod string) {
		for _, h := range []*harness.Host{early, late} {
			harness.Eventually(t, h.Name+" to find the new server", func() error {
				status, err := h.Status()
				if err == nil && (!status.Link.Connected || status.Link.Server != c.IP+":6443") {
					err = fmt.Errorf("its link is %+v", status.Link)
				}
				return err
			})
		}
		c.RunPod(t, harness.PodOn(late.Name, pod, "serve"))
		web := c.WaitForPod(t, "web", "to be ready", harness.IsReady)
		c.CallFromPod(t, pod, podURL(web))
		expectText(t, c.Kubectl(t, "logs", "web"), "listening")
		if now := runningContainers(t, early, "web"); !slices.Equal(now, containers) {
			t.Errorf("the pod's containers went from %q to %q", containers, now)
		}
	}

	step(t, "from SQLite to etcd, under a new name", func(t *testing.T) {
		file = carrySnapshot(t, c.Host, second, file)
		harness.Must(t, c.PowerCut())
		expectText(t, runSnapshot(t, second, "verify", file), "not checked")
		_, err := trySnapshot(second, "restore", file)
		expectError(t, err, "locked", "--token")
		if second.Exists(dataDir + "/server") {
			t.Error("a refused restore left files")
		}
		runSnapshot(t, second, "restore", file, "--token", token, "--cluster-init")
		cutPowerAndBoot(t, second)
		c = harness.StartCluster(t, second)
		expectSnapshotData(t, c, "first", seen)
		expectDatastoreAfterRestore(t, c, "embedded-etcd")
		if c.Token(t) != token {
			t.Error("the token has changed")
		}
		expectAgentsBack(t, "after-etcd")
	})
	step(t, "from etcd to SQLite, under the same name, over a cluster that an installer started", func(t *testing.T) {
		setSnapshotMarker(t, c, "second")
		file = carrySnapshot(t, c.Host, third, saveSnapshot(t, c.Host))
		seen = setSnapshotMarker(t, c, "in no snapshot")
		harness.Must(t, c.PowerCut())
		harness.StartCluster(t, third, "--node-name=second").Server.Stop(t)
		runSnapshot(t, third, "restore", file, "--token", token)
		c = harness.StartCluster(t, third, "--node-name=second")
		expectSnapshotData(t, c, "second", seen)
		expectDatastoreAfterRestore(t, c, "sqlite")
		expectAgentsBack(t, "after-sqlite")
		c.RunPod(t, harness.PodOn("second", "on-the-server", "serve"))
	})
}

func TestControlSnapshotOnEtcd(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	flags := []string{"--disable-agent", "--cluster-init", noScheduledSnapshots}
	c := harness.StartCluster(t, harness.NewHost(t), flags...)
	seedSnapshotData(t, c)
	var file string

	step(t, "k3s's command and flags", func(t *testing.T) {
		k3s := func(args ...string) string {
			return c.Run(t, "skerry", append([]string{"etcd-snapshot"}, append(args, "--dir", "/var/backup", "-d", dataDir)...)...)
		}
		pruned := strings.TrimSpace(k3s("save", "--name", "k3s", "--snapshot-compress"))
		deleted := strings.TrimSpace(k3s("save", "--name", "other"))
		file = strings.TrimSpace(k3s("save", "--name", "k3s", "--etcd-snapshot-compress"))
		expectText(t, k3s("ls"), "/var/backup/k3s-server-", pruned, deleted, file)
		k3s("prune", "--name", "k3s", "--snapshot-retention", "1")
		k3s("delete", path.Base(deleted))
		expectSnapshots(t, c.Host, []string{file}, "--dir=/var/backup")
	})
	step(t, "k3s's restore, after the token and the Secrets' key were rotated", func(t *testing.T) {
		retired := c.Token(t)
		c.Run(t, "skerry", "token", "rotate")
		for range 2 { // a key is kept until the next rotation
			before := c.Run(t, "skerry", "secrets-encrypt", "status")
			c.Run(t, "skerry", "secrets-encrypt", "rotate-keys")
			if c.Run(t, "skerry", "secrets-encrypt", "status") == before {
				t.Fatalf("the keys are still %s", before)
			}
		}
		token, seen := c.Token(t), setSnapshotMarker(t, c, "in no snapshot")
		c.Server.Stop(t)
		expectRefusal(t, c.Host, []string{"--cluster-reset", "--cluster-reset-restore-path=/var/backup/gone"}, "there is no snapshot")
		c.Run(t, "skerry", "server", "--cluster-reset", "--cluster-reset-restore-path="+file)
		c = harness.StartCluster(t, c.Host, flags...)
		expectSnapshotData(t, c, "first", seen)
		expectDatastoreAfterRestore(t, c, "embedded-etcd")
		if c.Token(t) != token || token == retired {
			t.Error("the retired token is back")
		}

		// Elsewhere, only the token of its time opens a snapshot.
		other := c.LAN.NewHost(t, "other")
		for file, tokens := range map[string][2]string{file: {retired, token}, saveSnapshot(t, c.Host): {token, retired}} {
			file = carrySnapshot(t, c.Host, other, file)
			expectText(t, runSnapshot(t, other, "verify", file, "--token", tokens[0]), "Its keys open")
			_, err := trySnapshot(other, "verify", file, "--token", tokens[1])
			expectError(t, err, "the token does not open")
		}
	})
	step(t, "a restore that was cut short is run again", func(t *testing.T) {
		seen := setSnapshotMarker(t, c, "in no snapshot")
		c.Server.Stop(t)
		// This is how things stand once the old data is aside, and the new is not yet in place.
		c.Run(t, "sh", "-c", "cd "+dataDir+"/server/db && mkdir .cleared && mv etcd .cleared")
		c.Sync(t)
		cutPowerAndBoot(t, c.Host)
		runSnapshot(t, c.Host, "restore", file)
		c = harness.StartCluster(t, c.Host, "--disable-agent")
		expectSnapshotData(t, c, "first", seen)
		expectDatastoreAfterRestore(t, c, "embedded-etcd")
	})
	step(t, "a restore is repeated into the other store", func(t *testing.T) {
		h := c.LAN.NewHost(t, "spare")
		restore := []string{"restore", carrySnapshot(t, c.Host, h, saveSnapshot(t, c.Host)), "--token", c.Token(t)}
		runSnapshot(t, h, restore...)
		runSnapshot(t, h, append(restore, "--cluster-init")...)
		if !h.Exists(dataDir+"/server/db/etcd") || h.Exists(dataDir+"/server/db/state.db") {
			t.Error("it is still SQLite")
		}
	})
	step(t, "another server joins again", func(t *testing.T) {
		join := append(c.JoinFlags(t), "--disable-agent")
		other := harness.StartCluster(t, c.LAN.NewHost(t, "server2"), join...)
		c.WaitForMembers(t, "server", "server2")
		file := saveSnapshot(t, c.Host)
		seen := setSnapshotMarker(t, other, "in no snapshot")
		other.Server.Stop(t)
		c.Server.Stop(t)
		runSnapshot(t, c.Host, "restore", file)
		c = harness.StartCluster(t, c.Host, flags...)
		other.Run(t, "mv", dataDir+"/server/db/etcd", "/var/tmp")
		other = harness.StartCluster(t, other.Host, join...)
		c.WaitForMembers(t, "server", "server2")
		expectSnapshotData(t, other, "first", seen)
	})
}

func TestControlSnapshotSchedule(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	const saved = "Saved the snapshot "
	c := harness.StartCluster(t, harness.NewHost(t), "--disable-agent", "--etcd-snapshot-schedule-cron=@every 1h")
	manual := saveSnapshot(t, c.Host)
	expectSnapshots(t, c.Host, []string{manual})
	restart := func(t *testing.T, schedule string) {
		c.Server.Stop(t)
		c = harness.StartCluster(t, c.Host, "--disable-agent", "--etcd-snapshot-retention=2", "--etcd-snapshot-schedule-cron="+schedule)
	}

	// The clock is the machine's, so the files grow old instead.
	step(t, "a first one that was missed is made up for", func(t *testing.T) {
		c.Run(t, "touch", "--date=2 hours ago", snapshotDir)
		restart(t, "@every 1h")
		c.Server.WaitForLog(t, saved+snapshotDir+"/etcd-snapshot-server-")
	})
	step(t, "so is a later one", func(t *testing.T) {
		c.Run(t, "sh", "-c", fmt.Sprintf("cd %s && mv etcd-snapshot-* etcd-snapshot-server-%d.zst", snapshotDir, time.Now().Add(-50*time.Hour).Unix()))
		restart(t, "@every 1h")
		c.Server.WaitForLog(t, saved)
		if list := listSnapshots(t, c.Host); len(list) != 3 {
			t.Errorf("want one more snapshot, got %q", list)
		}
	})
	step(t, "the newest are kept, and those saved by hand", func(t *testing.T) {
		before := listSnapshots(t, c.Host)
		restart(t, "@every 2s")
		harness.Eventually(t, "two new snapshots in place of the old", func() error {
			list := listSnapshots(t, c.Host)
			if len(list) != 3 || list[0] != manual || slices.Contains(before, list[1]) {
				return fmt.Errorf("there are %q", list)
			}
			return nil
		})
	})
}
