package cluster

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/containerd/containerd/api/services/leases/v1"
	"github.com/containerd/containerd/api/services/snapshots/v1"
	ctrleases "github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/namespaces"

	"skerry/tests/harness"
)

const noNode = "--disable-agent"

// TestFaultsPower has no more on the host that it cuts than the activity needs,
// since a start is what takes the time.
func TestFaultsPower(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	seed := robustnessSeed(t)
	var total atomic.Int64
	t.Cleanup(func() { t.Logf("%d cuts in all", total.Load()) })
	for _, s := range []struct {
		name string
		cuts int
		run  func(*testing.T, *cutter)
	}{
		{"first-start-sqlite", 18, func(t *testing.T, x *cutter) { x.firstStarts(t) }},
		{"first-start-etcd", 12, func(t *testing.T, x *cutter) { x.firstStarts(t, "--cluster-init", noNode) }},
		{"join-agent", 30, cutAgentJoins},
		{"join-server", 12, cutServerJoins},
		{"image-import", 36, cutImports},
		{"pod-churn-agent", 24, func(t *testing.T, x *cutter) { cutChurn(t, x, true) }},
		{"pod-churn-server", 6, func(t *testing.T, x *cutter) { cutChurn(t, x, false) }},
		{"compaction-sqlite", 10, func(t *testing.T, x *cutter) { cutCompactions(t, x, noNode) }},
		{"compaction-etcd", 6, func(t *testing.T, x *cutter) { cutCompactions(t, x, noNode, "--cluster-init") }},
		{"snapshot", 12, cutSnapshots},
		{"key-rotation", 24, cutRotations},
		{"upgrade-agent", 10, func(t *testing.T, x *cutter) { cutUpgrades(t, x, true) }},
		{"upgrade-server", 4, func(t *testing.T, x *cutter) { cutUpgrades(t, x, false) }},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			x := newCutter(t, seed, s.cuts)
			defer func() { total.Add(int64(x.made)) }()
			s.run(t, x)
		})
	}
}

// TestPowerCut is the few cuts that CI makes.
func TestPowerCut(t *testing.T) {
	t.Parallel()
	x, h := newCutter(t, robustnessSeed(t), 2), harness.NewHost(t)
	x.spans["first start"] = 1500 // which spares a start just for the measure
	n := newChurn(t, x, x.firstStart(t, h), h)
	for x.want = x.made + 1; x.more(); {
		n.round(t)
	}
	c := n.Cluster
	expose(t, c, n.pods[0], "ClusterIP")
	expectText(t, strings.Join(leaks(t, h, nil, false), "\n"), // as if the pods had gone
		"sandbox: ", "container: ", "address: ", "mount: /var/lib/kubelet", "file: /var/lib/kubelet", "network namespace: ", "veth: ")

	// What cuts leave only now and then.
	files := []string{
		dataDir + "/.last-time.new", dataDir + "/server/tls/.gone.crt.new", dataDir + "/agent/tls/.client.key.new",
		dataDir + "/server/db/snapshots/.." + h.Name + ".draft.new", dataDir + "/depot/blobs/scratch", "/var/lib/kubelet/.123",
		ingestDir + "/torn/ref", layersDir + "/new-1/fs/file", layersDir + "/9999/fs/file", "/tmp/kubelet-detect-safe-umount1/file",
	}
	for _, file := range files {
		h.WriteFile(t, file, "", 0o600)
	}
	abandonUnpacking(t, h)
	expectText(t, strings.Join(leaks(t, h, nil, false), "\n"), append(files[1:6:6], "/ingest/torn", "lease: abandoned", "layer: half", "layer folder: ")...)
	h.Sync(t)

	for _, write := range writeUntilPowerCut(t, c) {
		x.acknowledged[write.Name] = write
	}
	harness.Must(t, h.Boot())
	if h.Exists(unsyncedFile) && h.ReadFile(t, unsyncedFile) != "" {
		t.Fatal("a write that was never synced survived, so the cut proves nothing")
	}
	n.recover(t)
	n.CallFromPod(t, n.pods[1], "http://"+n.pods[0])
}

// abandonUnpacking begins a layer as containerd's client does.
func abandonUnpacking(t *testing.T, h *harness.Host) {
	conn := dialRuntime(t, h)
	defer conn.Close()
	ctx := namespaces.WithNamespace(t.Context(), "k8s.io")
	_, err := leases.NewLeasesClient(conn).Create(ctx, &leases.CreateRequest{ID: "abandoned", Labels: map[string]string{"containerd.io/gc.expire": "2999-01-01T00:00:00Z"}})
	harness.Must(t, err)
	_, err = snapshots.NewSnapshotsClient(conn).Prepare(ctrleases.WithLease(ctx, "abandoned"), &snapshots.PrepareSnapshotRequest{Snapshotter: "overlayfs", Key: "half"})
	harness.Must(t, err)
}
