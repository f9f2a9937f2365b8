package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"skerry/internal/ociimage"
	"skerry/tests/harness"
)

// restartAgent gives no flags: an agent remembers its cluster.
func restartAgent(t *testing.T, h *harness.Host) *harness.Process {
	t.Helper()
	agent := h.StartAgent(t).Process
	agent.WaitForLog(t, harness.ReadyLine)
	return agent
}

func cutImports(t *testing.T, x *cutter) {
	c := harness.StartCluster(t, harness.NewHost(t), noNode)
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	edge.Sync(t)
	files := map[string][]byte{}
	for round := 1; x.more(); round++ {
		name := fmt.Sprint("image-", round)
		ref, archive := "images.test/"+name+":v1", name+".tar"
		edge.WriteFile(t, "/var/lib/"+archive, dockerArchive(t, ref, layeredImage(t, name, files)), 0o644)
		edge.Run(t, "sync", "/var/lib/"+archive)
		if !x.during(t, edge.Host, "import", func() func() bool {
			edge.Run(t, "sh", "-c", `mv "/var/lib/$0" "$1" && sync "$1"`, archive, harness.ImagesDir)
			return logged(t, edge.Process, "from "+archive)
		}) {
			continue
		}
		edge.Process = restartAgent(t, edge.Host)
		waitForPin(t, edge.Host, ref, true)
		expectNoLeaks(t, c, edge.Host, true)
		expectUnpacked(t, edge.Host, files)
	}
	expectWorkingNode(t, c, edge.Host)
}

// layeredImage makes an image that shares no layer, and adds what it holds to files.
func layeredImage(t *testing.T, name string, files map[string][]byte) (image v1.Image) {
	for layer := range 3 {
		spec := ociimage.Spec{Files: map[string]ociimage.File{}}
		for file := range 4 {
			path := fmt.Sprintf("%s-%d-%d", name, layer, file)
			files[path] = bytes.Repeat([]byte(path), 1+rand.IntN(5000))
			spec.Files["/"+path] = ociimage.File{Data: files[path]}
		}
		part, err := spec.Image()
		harness.Must(t, err)
		if image == nil {
			image = part
			continue
		}
		layers, err := part.Layers()
		harness.Must(t, err)
		image, err = mutate.AppendLayers(image, layers...)
		harness.Must(t, err)
	}
	return image
}

// expectUnpacked wants each file once among the node's layers, and whole.
func expectUnpacked(t *testing.T, h *harness.Host, files map[string][]byte) {
	t.Helper()
	layers := os.DirFS(h.Path(layersDir))
	found, err := fs.Glob(layers, "*/fs/image-*")
	harness.Must(t, err)
	if len(found) != len(files) {
		t.Fatalf("the layers have %d files, want %d", len(found), len(files))
	}
	for _, path := range found {
		if data, err := fs.ReadFile(layers, path); err != nil || !bytes.Equal(data, files[path[strings.LastIndex(path, "/")+1:]]) {
			t.Fatalf("%s is not as in its image: it has %d bytes (%v)", path, len(data), err)
		}
	}
}

// churn replaces a node's pods, some at a time.
type churn struct {
	*cutter
	*harness.Cluster
	node *harness.Host
	pods []string // oldest first
	last int
}

func newChurn(t *testing.T, x *cutter, c *harness.Cluster, node *harness.Host) *churn {
	c.Kubectl(t, "create", "secret", "generic", "churn", "--from-literal=key=secret")
	c.Kubectl(t, "create", "configmap", "churn", "--from-literal=key=setting")
	return &churn{cutter: x, Cluster: c, node: node}
}

func cutChurn(t *testing.T, x *cutter, onAgent bool) {
	c := harness.StartCluster(t, harness.NewHost(t), fmt.Sprint(noNode, "=", onAgent))
	node := c.Host
	if onAgent {
		node = c.AddAgent(t, c.LAN.NewHost(t, "edge")).Host
	}
	node.Sync(t)
	n := newChurn(t, x, c, node)
	for x.more() {
		n.round(t)
	}
	n.remove(t, len(n.pods))
	expectNoLeaks(t, n.Cluster, node, true)
}

func (n *churn) round(t *testing.T) {
	const kept, replaced = 3, 2
	name := "churn"
	if len(n.pods) == 0 {
		name = "the first pods"
	}
	begin := func() func() bool {
		n.remove(t, min(len(n.pods), replaced))
		for len(n.pods) < kept {
			n.add(t)
		}
		ctx, stop := context.WithCancel(t.Context())
		t.Cleanup(stop)
		watchPods := func() <-chan watch.Event {
			changes, err := n.Client.CoreV1().Pods(n.Namespace).Watch(ctx, metav1.ListOptions{})
			harness.Must(t, err)
			return changes.ResultChan()
		}
		changes, ready := watchPods(), map[string]bool{}
		return func() bool {
			for {
				select {
				case change := <-changes:
					pod, ok := change.Object.(*corev1.Pod)
					if !ok { // the server has ended the watch
						changes, ready = watchPods(), map[string]bool{}
						return false
					}
					if ready[pod.Name] = harness.IsReady(pod) && pod.DeletionTimestamp == nil; change.Type == "DELETED" {
						delete(ready, pod.Name)
					}
				default:
					return len(ready) == len(n.pods) && !slices.ContainsFunc(n.pods, func(name string) bool { return !ready[name] })
				}
			}
		}
	}
	if n.node == n.Host && n.amidWrites(t, n.Cluster, name, begin) || n.node != n.Host && n.during(t, n.node, name, begin) {
		n.recover(t)
	}
}

func (n *churn) add(t *testing.T) {
	n.last++
	pod := withSecret(harness.PodOn(n.node.Name, fmt.Sprint("churn-", n.last), "serve"), "churn")
	withVolume(pod, "scratch", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	withVolume(pod, "config", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "churn"}}})
	n.CreatePod(t, pod)
	n.pods = append(n.pods, pod.Name)
}

func (n *churn) remove(t *testing.T, count int) {
	for _, name := range n.pods[:count] {
		grace := int64(n.random.IntN(2) * 30) // with none, the API forgets the pod before the node does
		harness.Must(t, n.Client.CoreV1().Pods(n.Namespace).Delete(t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: &grace}))
	}
	n.pods = n.pods[count:]
}

func (n *churn) recover(t *testing.T) {
	t.Helper()
	if n.node == n.Host {
		n.Cluster = n.restart(t, n.Host)
	} else {
		restartAgent(t, n.node)
	}
	harness.Eventually(t, "the pods to run", func() error {
		list, err := n.Client.CoreV1().Pods(n.Namespace).List(t.Context(), metav1.ListOptions{})
		if err == nil && len(list.Items) != len(n.pods) {
			err = fmt.Errorf("the API has %d pods, want %v", len(list.Items), n.pods)
		}
		for _, pod := range list.Items {
			if err == nil {
				err = n.checkPod(&pod)
			}
		}
		return err
	})
	expectNoLeaks(t, n.Cluster, n.node, false)
}

func (n *churn) checkPod(pod *corev1.Pod) error {
	if !harness.IsReady(pod) || !slices.Contains(n.pods, pod.Name) {
		return fmt.Errorf("%s is not ready, or not wanted: %+v", pod.Name, pod.Status)
	}
	if reply, err := harness.ParseReply(n.node.Get(podURL(pod))); err != nil || reply.Hostname != pod.Name {
		return errors.Join(fmt.Errorf("the address of %s answers %+v", pod.Name, reply), err)
	}
	for volume, want := range map[string]string{"secret/secret": "secret", "configmap/config": "setting"} {
		got, err := os.ReadFile(n.node.Path(fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~%s/key", pod.UID, volume)))
		if string(got) != want {
			return errors.Join(fmt.Errorf("the volume %s of %s holds %q", volume, pod.Name, got), err)
		}
	}
	return nil
}

func cutUpgrades(t *testing.T, x *cutter, onAgent bool) {
	c := startInstalled(t, harness.NewHost(t), noNode)
	h, process := c.Host, c.Server
	if onAgent {
		edge := addInstalledAgent(t, c, "edge")
		h, process = edge.Host, edge.Process
	}
	old, next := currentVersion(t), harness.NextBuild(t, 1)
	h.AddRelease(t, "/var/lib/usb", next, h.TrustNewKey(t))
	h.Sync(t)
	for x.more() {

		begin := func() func() bool {
			return succeeded(t, h.Start(t, "skerry", "upgrade", "/var/lib/usb", "--watch=0s"))
		}
		starts, want := strings.Count(process.Log(t), "Trying "), next.Version
		if onAgent && x.during(t, h, "upgrade", begin) || !onAgent && x.amidWrites(t, c, "upgrade", begin) {
			// Once it has begun, one cut is no reason to give it up.
			record, _ := os.ReadFile(h.Path("/usr/local/bin/.skerry-upgrade/skerry.json"))
			if strings.Count(process.Log(t), "Trying ") == starts && !bytes.Contains(record, []byte("on-trial")) {
				want = old
			}
			if onAgent {
				process = h.StartAgent(t).Process
			} else {
				process = h.Start(t, "skerry", "server", noNode)
			}
			process.WaitForLog(t, harness.ReadyLine)
		}
		expectNone(t, "temporary files", func() []string { return temporaryFiles(h) })
		expectRunning(t, h, process, want)
		if !onAgent {
			c = x.verify(t, h, process)
		}
		if want != old {
			h.Run(t, "skerry", "upgrade", "--rollback")
			expectRunning(t, h, process, old)
		}
	}
	if onAgent {
		expectWorkingNode(t, c, h)
	}
}
