package cluster

import (
	"encoding/base64"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"skerry/tests/harness"
)

const cachedPassword = "a-password-that-is-easy-to-search-for"

func TestOfflineCache(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	edge.Sync(t)
	c.Kubectl(t, "create", "secret", "generic", "login", "--from-literal=PASSWORD="+cachedPassword)
	c.CreatePod(t, harness.PodOn("edge", "plain", "serve"))
	url := runBehindService(t, c, withSecret(harness.PodOn("edge", "web", "serve"), "login"))
	edge.Call(t, url)
	c.WaitForPod(t, "plain", "to be ready", harness.IsReady)
	whole := map[string]int{"pods": 2, "secrets": 1, "tokens": 2}
	waitForCache(t, edge.Host, whole)

	start := func(t *testing.T, flags ...string) {
		edge = edge.StartAgent(t, flags...)
		edge.Process.WaitForLog(t, harness.ReadyLine)
	}
	bootOffline := func(t *testing.T, flags ...string) {
		edge.Cut(t)
		cutPowerAndBoot(t, edge.Host)
		start(t, flags...)
	}

	step(t, "is private", func(t *testing.T) {
		expectText(t, edge.Run(t, "stat", "--format=%a %u", cacheFile, cacheDir+"/key"), "600 0\n600 0\n")
		walkFiles(t, edge.Host, cacheDir, func(path string, _ fs.FileInfo, data []byte) {
			for _, text := range []string{cachedPassword, base64.StdEncoding.EncodeToString([]byte(cachedPassword)), "eyJhbGci"} {
				if strings.Contains(string(data), text) {
					t.Errorf("%s holds %q", path, text)
				}
			}
		})
	})

	step(t, "is not written while idle", func(t *testing.T) {
		before := fingerprint(t, edge.Host, cacheDir)
		// The last changes may still be on their way, so one write is allowed.
		for attempt := range 2 {
			waitForHeartbeats(t, c, 2)
			after := fingerprint(t, edge.Host, cacheDir)
			if slices.Equal(before, after) {
				return
			}
			t.Logf("spell %d: from %q to %q", attempt, before, after)
			before = after
		}
		t.Error("it keeps being written")
	})

	step(t, "of a newer version is left untouched", func(t *testing.T) {
		edge.Process.Stop(t)
		saved := edge.ReadFile(t, cacheFile)
		edge.WriteFile(t, cacheFile, strings.Replace(saved, "skerry-cache 1\n", "skerry-cache 2\n", 1), 0o600)
		before := fingerprint(t, edge.Host, cacheDir)
		start(t)
		edge.Process.WaitForLog(t, "a newer Skerry wrote it")
		expectInPod(t, c, "web", cachedPassword, "cat", "/secret/PASSWORD")
		edge.Process.Stop(t)
		if after := fingerprint(t, edge.Host, cacheDir); !slices.Equal(before, after) {
			t.Errorf("it went from %q to %q", before, after)
		}
		edge.WriteFile(t, cacheFile, saved, 0o600)
	})

	step(t, "is set aside if damaged, and rebuilt", func(t *testing.T) {
		damaged := edge.ReadFile(t, cacheFile)[:1000]
		edge.Cut(t)
		cutPowerAndBoot(t, edge.Host)
		edge.WriteFile(t, cacheFile, damaged, 0o600)
		edge = edge.StartAgent(t)
		edge.Process.WaitForLog(t, "is damaged and was set aside")
		if edge.ReadFile(t, cacheFile+".damaged") != damaged {
			t.Error("the damaged file was not kept")
		}
		c.LAN.Heal(t)
		waitForCache(t, edge.Host, whole)
		waitForContainers(t, edge.Host, "web", 1)
		edge.Call(t, url)
	})

	step(t, "keeps no Secrets if told so", func(t *testing.T) {
		const flag = "--disable-secret-cache"
		edge.Process.Stop(t)
		start(t, flag)
		waitForCache(t, edge.Host, map[string]int{"pods": 2, "secrets": 0})
		// Without the flag, the node would use any Secret that is on the disk.
		bootOffline(t)
		waitForContainers(t, edge.Host, "plain", 1)
		waitForCache(t, edge.Host, map[string]int{"pods": 2, "secrets": 0})
		waitForContainers(t, edge.Host, "web", 0)
		c.LAN.Heal(t)
		expectOnSite(t, edge.Host, "web", cachedPassword, "cat", "/secret/PASSWORD")
	})

	step(t, "follows a restored server", func(t *testing.T) {
		const db = dataDir + "/server/db"
		c.Server.Stop(t)
		c.Run(t, "cp", "-a", db, "/var/backup")
		c = harness.StartCluster(t, c.Host)
		c.Kubectl(t, "delete", "pod", "plain")
		c.Kubectl(t, "patch", "secret", "login", "--patch", `{"stringData":{"PASSWORD":"later"}}`)
		laterURL := runBehindService(t, c, withSecret(harness.PodOn("edge", "later", "serve"), "login"))
		edge.Call(t, laterURL)
		expectOnSite(t, edge.Host, "web", "later", "cat", "/secret/PASSWORD")
		before := edge.Call(t, url)

		c.Server.Stop(t)
		c.Run(t, "sh", "-ec", `rm -r "$0"; mv /var/backup "$0"`, db)
		c = harness.StartCluster(t, c.Host)
		waitForContainers(t, edge.Host, "later", 0)
		waitForContainers(t, edge.Host, "plain", 1)
		expectOnSite(t, edge.Host, "web", cachedPassword, "cat", "/secret/PASSWORD")
		waitForCache(t, edge.Host, map[string]int{"pods": 2, "services": 3})
		expectSameRun(t, before, edge.Call(t, url))
	})

	step(t, "shrinks when a pod goes", func(t *testing.T) {
		before := waitForCache(t, edge.Host, whole)
		c.Kubectl(t, "delete", "pod", "plain")
		if after := waitForCache(t, edge.Host, map[string]int{"pods": 1, "tokens": 1}); after >= before {
			t.Errorf("it went from %d to %d bytes", before, after)
		}
	})

	step(t, "is emptied when the Node is deleted", func(t *testing.T) {
		c.Kubectl(t, "delete", "node", "edge")
		waitForContainers(t, edge.Host, "web", 0)
		waitForCache(t, edge.Host, map[string]int{"pods": 0, "secrets": 0, "tokens": 0})
	})

	step(t, "starts a server's pods while its control process cannot", func(t *testing.T) {
		own := withSecret(harness.PodOn("server", "own", "serve"), "login")
		ownURL := runBehindService(t, c, own)
		c.Call(t, ownURL)
		waitForCache(t, c.Host, map[string]int{"pods": 1, "secrets": 1, "tokens": 1})
		cutPowerAndBoot(t, c.Host)
		c.Run(t, "sh", "-ec", `rm -f "$0"*; echo "This is not a database." >"$0"`, dataDir+"/server/db/state.db")
		c.Start(t, "skerry", "server").WaitForLog(t, "state.db: file is not a database")
		c.Call(t, ownURL)
		expectOnSite(t, c.Host, "own", cachedPassword, "cat", "/secret/PASSWORD")
		expectOnSite(t, c.Host, "own", `"hostname":"own"`, "get", "http://own.default")
		c.WaitForLink(t, false)
		waitForLocalView(t, c.Host, "own", ".status.phase", "Running")
	})
}
