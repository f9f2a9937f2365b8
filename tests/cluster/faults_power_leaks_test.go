package cluster

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/api/services/leases/v1"
	"github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/internal/paths"
	"skerry/tests/harness"
)

const (
	layersDir = dataDir + "/agent/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots"
	// containersDir has a folder for each container, which goes when that does.
	containersDir = dataDir + "/agent/containerd/io.containerd.grpc.v1.cri/containers"
	ingestDir     = dataDir + "/agent/containerd/io.containerd.content.v1.content/ingest"
)

var (
	// temporary matches Skerry's names, containerd's, the kubelet's and etcd's.
	temporary = regexp.MustCompile(`\.(new|draft|next|building)$|/blobs/scratch|/(ingest|tmpmounts)/|/new-\d+$|/\.\d+$|/\.tmp|/(wal|db)\.tmp|^/(var/)?tmp/`)
	podUID    = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	podLink   = regexp.MustCompile(`(?m)^veth\w+`)
	runtimeID = regexp.MustCompile(`[0-9a-f]{64}`)
)

// temporaryFiles lists those on the host's disk.
func temporaryFiles(h *harness.Host) (found []string) {
	for _, dir := range []string{"/var", "/tmp", "/etc/skerry", "/usr/local/bin/.skerry-upgrade"} {
		_ = fs.WalkDir(os.DirFS(h.Path(dir)), ".", func(path string, entry fs.DirEntry, err error) error {
			path = filepath.Join(dir, path)
			shared := slices.ContainsFunc(h.Share, func(file string) bool { return strings.HasPrefix(file+"/", path+"/") })
			switch {
			case err != nil || shared: // files come and go
			case temporary.MatchString(path):
				if found = append(found, path); entry.IsDir() {
					return fs.SkipDir
				}
			case filepath.Dir(path) == layersDir || path == containersDir:
				return fs.SkipDir
			}
			return nil
		})
	}
	return found
}

func dialRuntime(t *testing.T, h *harness.Host) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+h.Path(paths.ContainerdSocket), grpc.WithTransportCredentials(insecure.NewCredentials()))
	harness.Must(t, err)
	return conn
}

// holdings is what a node has, and what it has reason to have.
type holdings struct {
	*harness.Host
	pods map[string]bool // by UID
	// ids are those of the sandboxes and containers that the runtime knows.
	ids   map[string]bool
	leaks []string
}

func (n *holdings) leak(kind, what string) { n.leaks = append(n.leaks, kind+": "+what) }

// leaks lists what a node holds for no pod. The kubelet collects stopped
// sandboxes and logs once a minute, so those count only if collected is set.
func leaks(t *testing.T, h *harness.Host, pods map[string]bool, collected bool) []string {
	t.Helper()
	conn := dialRuntime(t, h)
	defer conn.Close()
	n := &holdings{Host: h, pods: pods, ids: map[string]bool{}}
	running, err := n.checkSandboxes(t, runtimeapi.NewRuntimeServiceClient(conn), collected)
	if err == nil {
		err = n.checkStore(t, conn)
	}
	if err != nil {
		return []string{err.Error()}
	}
	n.checkNetwork(t, running)
	for line := range strings.Lines(h.Run(t, "cat", "/proc/self/mountinfo")) {
		n.checkOwner("mount", strings.Fields(line)[4])
	}
	folders := []string{paths.Kubelet + "/pods", "/var/lib/cni/results", containersDir}
	if collected {
		folders = append(folders, "/var/log/pods", "/var/log/containers")
	}
	for _, dir := range folders {
		for _, name := range n.list(dir) {
			n.checkOwner("file", dir+"/"+name)
		}
	}
	for _, file := range temporaryFiles(h) {
		n.leak("temporary file", file)
	}
	return n.leaks
}

func (n *holdings) list(dir string) []string {
	names, _ := fs.Glob(os.DirFS(n.Path(dir)), "*") // the pattern is valid
	return names
}

// checkOwner goes by the pod or the container that a path names.
func (n *holdings) checkOwner(kind, path string) {
	if uid, id := podUID.FindString(path), runtimeID.FindString(path); uid != "" && !n.pods[uid] && !strings.Contains(path, "/netns/") || id != "" && !n.ids[id] {
		n.leak(kind, path)
	}
}

func (n *holdings) checkSandboxes(t *testing.T, runtime runtimeapi.RuntimeServiceClient, collected bool) (running int, err error) {
	sandboxes, err := runtime.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return 0, err
	}
	has := map[string]bool{}
	for _, s := range sandboxes.Items {
		n.ids[s.Id] = true
		pod, ready := s.Metadata.Uid, s.State == runtimeapi.PodSandboxState_SANDBOX_READY
		if !n.pods[pod] && (ready || collected) || ready && has[pod] {
			n.leak("sandbox", s.Metadata.Name+" "+s.Id+" "+s.State.String())
		} else if ready {
			has[pod] = true
		}
	}
	containers, err := runtime.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{})
	for _, c := range containers.GetContainers() {
		n.ids[c.Id] = true
		if !n.pods[c.Labels["io.kubernetes.pod.uid"]] && (collected || c.State == runtimeapi.ContainerState_CONTAINER_RUNNING) {
			n.leak("container", c.Id+" "+c.State.String())
		}
	}
	return len(has), err
}

func (n *holdings) checkStore(t *testing.T, conn *grpc.ClientConn) error {
	ctx := namespaces.WithNamespace(t.Context(), "k8s.io")
	held, err := leases.NewLeasesClient(conn).List(ctx, &leases.ListRequest{})
	if err != nil {
		return err
	}
	for _, lease := range held.Leases {
		if !n.ids[lease.ID] {
			n.leak("lease", lease.ID)
		}
	}
	stream, err := snapshots.NewSnapshotsClient(conn).List(ctx, &snapshots.ListSnapshotsRequest{Snapshotter: "overlayfs"})
	if err != nil {
		return err
	}
	recorded := 0
	for page, err := stream.Recv(); err == nil; page, err = stream.Recv() {
		for _, layer := range page.Info {
			if recorded++; layer.Kind != snapshots.Kind_COMMITTED && !n.ids[layer.Name] {
				n.leak("layer", layer.Name)
			}
		}
	}
	n.checkCount("layer folder", n.list(layersDir), recorded)
	return nil
}

func (n *holdings) checkCount(kind string, found []string, want int) {
	if len(found) > want {
		n.leak(kind, "too many among "+strings.Join(found, " "))
	}
}

func (n *holdings) checkNetwork(t *testing.T, running int) {
	n.checkCount("network namespace", n.list("/run/netns"), running)
	n.checkCount("veth", podLink.FindAllString(n.Run(t, "ip", "-brief", "link"), -1), running)
	const file = dataDir + "/agent/pod-addresses.json"
	if !n.Exists(file) {
		return
	}
	var addresses struct {
		Leases []struct{ Pod, Sandbox string }
	}
	harness.Must(t, json.Unmarshal([]byte(n.ReadFile(t, file)), &addresses))
	for _, lease := range addresses.Leases {
		if lease.Sandbox != "" && !n.pods[lease.Pod] {
			n.leak("address", "of pod "+lease.Pod)
		}
	}
}

func expectNoLeaks(t *testing.T, c *harness.Cluster, node *harness.Host, collected bool) {
	t.Helper()
	expectNone(t, "leaks", func() []string {
		list, err := c.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node.Name})
		harness.Must(t, err)
		pods := map[string]bool{}
		for _, pod := range list.Items {
			pods[string(pod.UID)] = true
		}
		return leaks(t, node, pods, collected)
	})
}
