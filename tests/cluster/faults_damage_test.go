package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"

	"skerry/internal/depot"
	"skerry/tests/harness"
)

const (
	containerdMeta      = dataDir + "/agent/containerd/io.containerd.metadata.v1.bolt/meta.db"
	containerdSnapshots = dataDir + "/agent/containerd/io.containerd.snapshotter.v1.overlayfs/metadata.db"
	sqliteFile          = dataDir + "/server/db/state.db"
	pageSize            = 4096
)

// scramble overwrites a file from an offset, up to its end or for length bytes.
func scramble(t *testing.T, h *harness.Host, file string, offset, length int) {
	t.Helper()
	data := []byte(h.ReadFile(t, file))
	_, _ = rand.NewChaCha8([32]byte{}).Read(data[offset:min(len(data), offset+length)]) // it never fails
	h.WriteFile(t, file, string(data), 0o600)
}

// matching returns the host's files that match, of which each pattern must have some.
func matching(t *testing.T, h *harness.Host, patterns ...string) (files []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, err := fs.Glob(os.DirFS(h.Path("/")), pattern[1:])
		if err != nil || len(found) == 0 {
			t.Fatalf("nothing matches %s: %v", pattern, err)
		}
		for _, file := range found {
			files = append(files, "/"+file)
		}
	}
	return files
}

// waitForProblem waits until `skerry status` has a component whose cause and fix hold the words.
func waitForProblem(t *testing.T, h *harness.Host, words ...string) (found harness.Component) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("status to say ", words), func() error {
		status, err := h.Status()
		for _, found = range status.Components {
			if harness.Contains(found.Cause+found.Fix, words...) == nil {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("%+v", status))
	})
	return found
}

func TestFaultsDamagedFiles(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	h := harness.NewHost(t)
	h.WriteFile(t, containerdSnapshots, "damaged, but with no layers", 0o600)
	c := harness.StartCluster(t, h)
	if log := c.Server.Log(t); strings.Contains(log, "set aside") {
		t.Errorf("the store was cleared:\n%s", log)
	}
	url := runBehindService(t, c, harness.Pod("web", "serve"))
	run := h.Call(t, url)

	expectNewRun := func(t *testing.T) {
		t.Helper()
		last := run
		if run = h.Call(t, url); run.Started.Equal(last.Started) {
			t.Error("the pod has not started again")
		}
		pods, shims, namespaces := hostProcesses(t, h, isWorkloadServer), hostProcesses(t, h, isShim), matching(t, h, "/run/netns/*")
		if len(pods) != 1 || len(shims) != 1 || len(namespaces) != 1 {
			t.Errorf("want one of each, got %v, %v and %v", pods, shims, namespaces)
		}
	}
	reboot := func(t *testing.T) {
		h.Sync(t)
		cutPowerAndBoot(t, h)
	}

	step(t, "a sound store is kept, and so are payloads that are in use", func(t *testing.T) {
		const unused, used = dataDir + "/payload/0000", dataDir + "/payload/1111"
		for _, dir := range []string{unused, used} {
			h.WriteFile(t, dir+"/program", h.ReadFile(t, "/usr/bin/sleep"), 0o755)
		}
		h.Start(t, used+"/program", "1000")
		c.Server.Stop(t)
		const otherSnapshotter = dataDir + "/agent/containerd/io.containerd.snapshotter.v1.native"
		h.WriteFile(t, otherSnapshotter+"/snapshots/1/file", "", 0o600)
		h.WriteFile(t, otherSnapshotter+"/metadata.db", h.ReadFile(t, containerdSnapshots), 0o600)
		scramble(t, h, otherSnapshotter+"/metadata.db", 2*pageSize, 1<<30) // it still opens
		c = harness.StartCluster(t, h)
		expectSameRun(t, run, h.Call(t, url))
		harness.Eventually(t, "the unused payload to go", func() error {
			if left := matching(t, h, dataDir+"/payload/*"); len(left) != 2 || !slices.Contains(left, used) {
				return fmt.Errorf("there are %q", left)
			}
			return nil
		})
		if log := c.Server.Log(t); strings.Contains(log, "damaged") {
			t.Errorf("something was taken for damaged:\n%s", log)
		}
	})

	step(t, "containerd's database is scrambled while its pods run", func(t *testing.T) {
		c.Server.Stop(t)
		scramble(t, h, containerdMeta, 2*pageSize, 1<<30)
		scrambled := h.ReadFile(t, containerdMeta)
		c = harness.StartCluster(t, h)
		expectText(t, c.Server.Log(t), containerdMeta+" is damaged", "from workload.tar")
		expectNewRun(t)
		if h.ReadFile(t, dataDir+"/agent/containerd/damaged.db") != scrambled {
			t.Error("the database was not set aside")
		}
	})

	step(t, "the snapshotter's database and the kubelet's checkpoints are scrambled, and the WAL is torn", func(t *testing.T) {
		write, err := createConfigMap(t.Context(), c, "before the cut")
		harness.Must(t, err)
		reboot(t)
		scramble(t, h, containerdSnapshots, 0, 1<<30)
		checkpoints := matching(t, h, "/var/lib/kubelet/*_state")
		for _, file := range checkpoints {
			scramble(t, h, file, 10, 4)
		}
		wal := h.ReadFile(t, sqliteFile+"-wal")
		h.WriteFile(t, sqliteFile+"-wal", wal+wal[32:][:pageSize/2], 0o600)
		c = harness.StartCluster(t, h)
		expectText(t, c.Server.Log(t), containerdSnapshots+" is damaged", "cpu_manager_state is damaged", "allocated_pods_state is damaged")
		expectWrites(t, c, map[string]*corev1.ConfigMap{write.Name: write})
		expectNewRun(t)
	})

	// emptyDerived empties all that a node of either role can make again.
	emptyDerived := func(t *testing.T, h *harness.Host, more ...string) []string {
		files := append(more, matching(t, h, containerdMeta, dataDir+"/payload/*/*", dataDir+"/agent/etc/containerd/*", dataDir+"/agent/cache/*",
			dataDir+"/agent/*.json", "/var/lib/kubelet/*_manager_state", "/var/lib/kubelet/*_pods_state")...)
		for _, file := range files {
			harness.Must(t, os.Truncate(h.Path(file), 0))
		}
		return files
	}

	step(t, "every derived file of a server is empty", func(t *testing.T) {
		reboot(t)
		_, leaves := findCertificates(t, h)
		files := append(matching(t, h, dataDir+"/agent/tls/*"), harness.Kubeconfig, dataDir+"/last-time")
		for _, leaf := range leaves {
			if key := strings.TrimSuffix(leaf, ".crt") + ".key"; h.Exists(key) {
				files = append(files, key)
			}
		}
		files = emptyDerived(t, h, files...)
		c = harness.StartCluster(t, h)
		expectNewRun(t)
		expectInPod(t, c, "web", "v1", "env", "WORKLOAD_VERSION")
		for _, file := range files {
			if h.Exists(file) && h.ReadFile(t, file) == "" {
				t.Errorf("%s is still empty", file)
			}
		}
	})

	// checkDamagedPage leaves a server that has been restored as its message says.
	checkDamagedPage := func(t *testing.T, file string, page func(content string) int) {
		write, err := createConfigMap(t.Context(), c, "before the snapshot")
		harness.Must(t, err)
		h.Run(t, "skerry", "snapshot", "save")
		c.Server.Stop(t)
		reboot(t)
		scramble(t, h, file, page(h.ReadFile(t, file))*pageSize, pageSize)
		before := fingerprint(t, h, filepath.Dir(sqliteFile))
		server := h.Start(t, "skerry", "server")
		problem := waitForProblem(t, h, "the datastore is damaged", file)
		expectNewRun(t)
		server.Stop(t)
		if after := fingerprint(t, h, filepath.Dir(sqliteFile)); !slices.Equal(before, after) {
			t.Errorf("the files were %q, and are %q", before, after)
		}
		h.Run(t, "sh", "-c", regexp.MustCompile("skerry snapshot restore [^`]+").FindString(problem.Fix))
		c = harness.StartCluster(t, h)
		expectText(t, c.Kubectl(t, "get", "configmap", write.Name, "--output=yaml"), "before the snapshot")
		waitUntilHealthy(t, h)
	}

	step(t, "a damaged page of SQLite is kept until a restore, and pods run meanwhile", func(t *testing.T) {
		checkDamagedPage(t, sqliteFile, func(content string) int { return strings.LastIndex(content, "/registry/clusterroles/admin") / pageSize })
	})

	step(t, "damaged SQLite is not migrated", func(t *testing.T) {
		c.Server.Stop(t)
		whole := h.ReadFile(t, sqliteFile)
		for _, content := range []string{"", "This is not a database."} {
			h.WriteFile(t, sqliteFile, content, 0o600)
			before := fingerprint(t, h, filepath.Dir(sqliteFile))
			server := h.Start(t, "skerry", "server", "--cluster-init")
			if problem := waitForProblem(t, h, "the datastore is damaged", sqliteFile); !strings.HasPrefix(problem.Fix, "stop Skerry, and run `skerry snapshot restore /") {
				t.Errorf("the fix is %q", problem.Fix)
			}
			server.Stop(t)
			if after := fingerprint(t, h, filepath.Dir(sqliteFile)); !slices.Equal(before, after) {
				t.Errorf("the files were %q, and are %q", before, after)
			}
		}
		h.WriteFile(t, sqliteFile, whole, 0o600)
	})

	step(t, "a damaged page of etcd is kept too", func(t *testing.T) {
		const file = dataDir + "/server/db/etcd/member/snap/db"
		c = harness.StartCluster(t, h, "--cluster-init")
		checkDamagedPage(t, file, func(string) (root int) {
			db, err := bbolt.Open(h.Path(file), 0, &bbolt.Options{ReadOnly: true})
			harness.Must(t, err)
			harness.Must(t, errors.Join(db.View(func(tx *bbolt.Tx) error { root = int(tx.Bucket([]byte("key")).Root()); return nil }), db.Close()))
			return root
		})
	})

	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))

	step(t, "every derived file of an agent is empty", func(t *testing.T) {
		pod := c.RunPod(t, harness.PodOn(edge.Name, "far", "serve"))
		edge.Sync(t)
		cutPowerAndBoot(t, edge.Host)
		emptyDerived(t, edge.Host, matching(t, edge.Host, dataDir+"/agent/tls/serving*")...)
		edge = c.AddAgent(t, edge.Host)
		edge.Call(t, podURL(pod))
		expectInPod(t, c, "far", "v1", "env", "WORKLOAD_VERSION")
	})

	step(t, "a damaged catalog does not stop pulls", func(t *testing.T) {
		const bundled = "127.0.0.1:1/bundled:1"
		stock(t, h, bundled, workloadImage(t, "bundled"))
		h.WriteFile(t, depot.Depot(depotDir).CatalogFile(), "", 0o600)
		edge.Run(t, "skerry", "crictl", "pull", bundled)

		for _, file := range matching(t, h, depotDir+"/catalog*") {
			h.WriteFile(t, file, "damaged", 0o600)
		}
		h.WriteFile(t, harness.ImagesDir+"/other.tar", dockerArchive(t, "127.0.0.1:1/other:1", workloadImage(t, "other")), 0o644)
		c.Server.WaitForLog(t, "from other.tar")
		edge.Run(t, "skerry", "crictl", "pull", "127.0.0.1:1/other:1")
		edge.Run(t, "skerry", "crictl", "pull", bundled)
		waitForPin(t, edge.Host, bundled, true)
		pullFails(t, edge.Host, "127.0.0.1:1/unknown:1", "catalog is damaged", "connection refused")
		waitForProblem(t, h, "catalog.json is damaged", "apply the bundles again")
	})
}
