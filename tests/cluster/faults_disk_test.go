package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"skerry/internal/supervise"
	"skerry/tests/harness"
)

const filler = "/var/lib/filler"

// fillDisk takes all that is free on the host's disk, and writes nothing.
func fillDisk(t *testing.T, h *harness.Host) {
	t.Helper()
	file, err := os.OpenFile(h.Path(filler), os.O_WRONLY|os.O_CREATE, 0o600)
	harness.Must(t, err)
	defer file.Close()
	h.Sync(t) // what has been deleted is free only then
	info, err := file.Stat()
	harness.Must(t, err)
	for size, piece := info.Size(), int64(1<<30); piece >= pageSize; {
		if err := unix.Fallocate(int(file.Fd()), 0, size, piece); errors.Is(err, unix.ENOSPC) {
			piece /= 2
		} else {
			harness.Must(t, err)
			size += piece
		}
	}
}

// diskSite is a lone server with a pod, whose disk is about to misbehave.
type diskSite struct {
	*harness.Cluster
	flags        []string
	url          string
	run          harness.Reply
	acknowledged map[string]*corev1.ConfigMap
	// control is the process that holds the datastore.
	control int
}

func newDiskSite(t *testing.T, flags ...string) *diskSite {
	s := &diskSite{flags: append(flags, "--kube-apiserver-arg=etcd-compaction-interval=2s"), acknowledged: map[string]*corev1.ConfigMap{}}
	s.Cluster = harness.StartCluster(t, harness.NewHost(t), s.flags...)
	s.url = runBehindService(t, s.Cluster, harness.Pod("web", "serve"))
	s.run, s.control = s.Call(t, s.url), s.controlPID(t)
	write, err := createConfigMap(t.Context(), s.Cluster, "before any fault")
	harness.Must(t, err)
	s.acknowledged[write.Name] = write
	return s
}

func (s *diskSite) controlPID(t *testing.T) int {
	t.Helper()
	found := hostProcesses(t, s.Host, isControl)
	if len(found) != 1 {
		t.Fatalf("the control processes are %v", found)
	}
	return found[0].PID
}

// writeUntilRefused goes on, since the datastore's files have some room of their own.
func (s *diskSite) writeUntilRefused(t *testing.T, words ...string) {
	t.Helper()
	for range 100 {
		write, err := createConfigMap(t.Context(), s.Cluster, strings.Repeat("x", 200_000))
		if err != nil {
			expectError(t, err, words...)
			return
		}
		s.acknowledged[write.Name] = write
	}
	t.Fatal("no write was refused")
}

// expectService reads from several connections at once, and past the API server's cache.
func (s *diskSite) expectService(t *testing.T) {
	t.Helper()
	pods := s.Client.CoreV1().Pods(s.Namespace)
	var readers sync.WaitGroup
	for range 10 {
		readers.Go(func() {
			if _, err := pods.Get(t.Context(), "web", metav1.GetOptions{}); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	if list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: "app=web"}); err != nil || len(list.Items) != 1 || !harness.IsReady(&list.Items[0]) {
		t.Errorf("the list is %v: %v", list, err)
	}
	expectSameRun(t, s.run, s.Call(t, s.url))
}

func (s *diskSite) expectServiceFor(t *testing.T, length time.Duration) {
	t.Helper()
	for end := time.Now().Add(length); time.Now().Before(end) && !t.Failed(); time.Sleep(2 * time.Second) {
		s.expectService(t)
	}
}

func (s *diskSite) expectRecovery(t *testing.T, pod string) {
	t.Helper()
	harness.Eventually(t, "a write", func() error {
		_, err := createConfigMap(t.Context(), s.Cluster, "again")
		return err
	})
	expectWrites(t, s.Cluster, s.acknowledged)
	s.RunPod(t, harness.Pod(pod, "serve"))
	harness.Eventually(t, "every component to be well", func() error {
		status, err := s.Status()
		for _, component := range status.Components {
			if component.State != "ok" {
				err = fmt.Errorf("%+v", component)
			}
		}
		return err
	})
	// A long stall holds up heartbeats, so the Node and its pods may be marked not ready as it ends.
	s.WaitForPod(t, "web", "to be ready", harness.IsReady)
	s.expectService(t)
	if log := s.Server.Log(t); strings.Contains(log, "Restarting") || s.controlPID(t) != s.control {
		t.Errorf("something has crashed:\n%s", log)
	}
}

func (s *diskSite) free(t *testing.T) {
	harness.Must(t, os.Remove(s.Path(filler)))
	s.Sync(t)
}

// makeReadOnly changes files, since a file system cannot be made read-only
// under open ones, and then writable again.
func (s *diskSite) makeReadOnly(t *testing.T) (undo func()) {
	chattr := func(change string) {
		// Temporary files come and go.
		_, _ = s.Try("chattr", "-R", "-f", change, dataDir+"/server", dataDir+"/agent/cache", containerdMeta, "/var/lib/kubelet")
	}
	chattr("+i")
	undo = sync.OnceFunc(func() { chattr("-i") })
	t.Cleanup(undo)
	return undo
}

// makeHistory writes an object and deletes it. It returns the revision of the write.
func (s *diskSite) makeHistory(t *testing.T) string {
	write, err := createConfigMap(t.Context(), s.Cluster, strings.Repeat("x", 500_000))
	harness.Must(t, err)
	harness.Must(t, s.Client.CoreV1().ConfigMaps(s.Namespace).Delete(t.Context(), write.Name, metav1.DeleteOptions{}))
	if wal, err := os.Stat(s.Path(sqliteFile + "-wal")); err == nil && wal.Size() > 16<<20 {
		t.Fatalf("the WAL has %d bytes", wal.Size())
	}
	return write.ResourceVersion
}

// writeAndList writes more than SQLite's WAL may hold, and waits until it has all been compacted.
func (s *diskSite) writeAndList(t *testing.T) {
	var last string
	for range 20 {
		last = s.makeHistory(t)
		s.expectService(t)
	}
	harness.Eventually(t, "compaction", func() error {
		_, err := s.Client.CoreV1().Secrets(s.Namespace).List(t.Context(), metav1.ListOptions{ResourceVersion: last, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
		if apierrors.IsResourceExpired(err) {
			return nil
		}
		return fmt.Errorf("revision %s has not expired: %w", last, err)
	})
}

func (s *diskSite) full(t *testing.T) {
	fillDisk(t, s.Host)
	s.writeUntilRefused(t, "takes no writes", "is full", "Fix: free some space")
	waitForProblem(t, s.Host, "the disk of "+dataDir+" is full")
	s.expectServiceFor(t, 30*time.Second) // leases run out meanwhile
	s.free(t)
	s.expectRecovery(t, "after-full")
}

// amidWrites has a client write all through a fault and the recovery from it.
// Then it cuts the power, with nothing stopped or synced, and wants every write.
func (s *diskSite) amidWrites(t *testing.T, faultAndRecovery func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer cancel()
	writes := map[string]*corev1.ConfigMap{}
	writer.Go(func() {
		for ok := true; ok; ok = supervise.Sleep(ctx, 200*time.Millisecond) {
			if write, err := createConfigMap(ctx, s.Cluster, t.Name()); err == nil {
				writes[write.Name] = write
			}
		}
	})
	faultAndRecovery()
	harness.Must(t, s.PowerCut())
	cut := time.Now().Truncate(time.Second)
	cancel()
	writer.Wait()
	harness.Must(t, s.Boot())
	s.Cluster = harness.StartCluster(t, s.Host, s.flags...)
	expectWrites(t, s.Cluster, writes)
	maps.Copy(s.acknowledged, writes)
	s.WaitForPod(t, "web", "to run again", func(pod *corev1.Pod) bool {
		return harness.IsReady(pod) && slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Running != nil && !c.State.Running.StartedAt.Time.Before(cut)
		})
	})
	s.run, s.control = s.Call(t, s.url), s.controlPID(t)
}

func (s *diskSite) slow(t *testing.T) {
	s.amidWrites(t, func() {
		restore := s.SlowDisk(t)
		s.writeAndList(t)
		restore()
		s.expectRecovery(t, "after-slow")
	})
}

func (s *diskSite) bootFull(t *testing.T) {
	s.Server.Stop(t)
	s.Sync(t)
	cutPowerAndBoot(t, s.Host)
	fillDisk(t, s.Host)
	s.Cluster = harness.StartCluster(t, s.Host, s.flags...)
	expectText(t, s.Server.Log(t), "is full")
	s.run, s.control = s.Call(t, s.url), s.controlPID(t)
	s.expectService(t)
	s.free(t)
	s.expectRecovery(t, "after-boot")
	harness.Eventually(t, "space to be reserved again", func() error {
		_, err := os.Stat(s.Path(dataDir + "/reserve"))
		return err
	})
}

func TestFaultsDiskEtcd(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	s := newDiskSite(t, "--cluster-init")
	step(t, "full", s.full)
	step(t, "slow", s.slow)
	step(t, "read-only", func(t *testing.T) {
		undo := s.makeReadOnly(t)
		waitForProblem(t, s.Host, "the datastore takes no writes", "read-only")
		// A write that was under way may have ended the process already.
		harness.Must(t, unix.Kill(s.controlPID(t), unix.SIGKILL))
		time.Sleep(10 * time.Second)
		waitForProblem(t, s.Host, "the datastore takes no writes", "read-only")
		s.control = s.controlPID(t) // this one must wait, and not crash
		time.Sleep(10 * time.Second)
		expectSameRun(t, s.run, s.Call(t, s.url))
		undo()
		s.expectRecovery(t, "after-read-only")
	})
	step(t, "a boot on a full disk", s.bootFull)
}

func TestFaultsDiskOfOneMember(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	servers := harness.StartRaft(t, 3, "--disable-agent")
	well, full := servers[0], servers[2]
	fillDisk(t, full.Host)
	acknowledged := map[string]*corev1.ConfigMap{}
	for range 30 { // more than the member has room for
		harness.Eventually(t, "a write", func() error {
			write, err := createConfigMap(t.Context(), well, strings.Repeat("x", 900_000))
			if err == nil {
				acknowledged[write.Name] = write
			}
			return err
		})
	}
	// It has stopped once, and now waits.
	full.Server.WaitForLog(t, "the process stopped")
	waitForProblem(t, full.Host, "the datastore takes no writes", "is full")
	waiting := hostProcesses(t, full.Host, isControl)
	harness.Must(t, os.Remove(full.Path(filler)))
	full.Sync(t)
	waitUntilHealthy(t, full.Host)
	expectWrites(t, full, acknowledged)
	if now := hostProcesses(t, full.Host, isControl); !reflect.DeepEqual(now, waiting) {
		t.Errorf("the control process was %v, and is %v", waiting, now)
	}
}

func TestFaultsDisk(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	s := newDiskSite(t)
	step(t, "a new kind's first object reaches watches and cached lists", func(t *testing.T) { checkNewKinds(t, s.Cluster) })
	step(t, "full", s.full)
	step(t, "read-only", func(t *testing.T) {
		undo := s.makeReadOnly(t)
		s.writeUntilRefused(t, "read-only", "Fix:")
		waitForProblem(t, s.Host, "the datastore takes no writes", "read-only")
		s.expectService(t)
		undo()
		s.expectRecovery(t, "after-read-only")
	})
	step(t, "writing and listing without pause", s.writeAndList)
	step(t, "slow", s.slow)
	step(t, "stalled for longer than any request waits", func(t *testing.T) {
		s.amidWrites(t, func() {
			thaw := s.StallDisk(t)
			s.expectServiceFor(t, 75*time.Second)
			thaw()
			s.expectRecovery(t, "after-stall")
		})
	})
	step(t, "a boot on a full disk", s.bootFull)

	step(t, "an imported image that is unused outlasts the collection of images", func(t *testing.T) {
		c, h, flags := s.Cluster, s.Host, s.flags
		const loose = "images.test/loose:1"
		h.WriteFile(t, "/tmp/loose.tar", dockerArchive(t, loose, workloadImage(t, "loose")), 0o600)
		h.Run(t, "skerry", "ctr", "-n", "k8s.io", "images", "import", "--local", "/tmp/loose.tar")
		expectText(t, h.Run(t, "skerry", "crictl", "images"), "images.test/loose")
		c.Server.Stop(t)
		// Short of disk, the kubelet collects at once, and otherwise only every five minutes.
		c = harness.StartCluster(t, h, "--kubelet-arg=eviction-hard=imagefs.available<1Ti", "--kubelet-arg=minimum-image-ttl-duration=1ns")
		harness.Eventually(t, "an image that nothing pins to go", func() error {
			if out := h.Run(t, "skerry", "crictl", "images"); strings.Contains(out, "images.test/loose") {
				return errors.New(out)
			}
			return nil
		})
		c.Server.Stop(t)
		c = harness.StartCluster(t, h, flags...)
		if strings.Contains(c.Server.Log(t), "from workload.tar") {
			t.Error("the image had to be imported again")
		}
		runImage(t, c, "v2", harness.ImageV2, corev1.PullNever)
	})
}

// checkNewKinds defines kinds amid other writes, and makes an object of each as soon as it can.
func checkNewKinds(t *testing.T, c *harness.Cluster) {
	client, err := dynamic.NewForConfig(c.Config)
	harness.Must(t, err)
	loading, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for range 3 {
		writers.Go(func() {
			for loading.Err() == nil {
				if write, err := createConfigMap(loading, c, "load"); err == nil {
					_ = c.Client.CoreV1().ConfigMaps(c.Namespace).Delete(loading, write.Name, metav1.DeleteOptions{}) // it is only load
				}
			}
		})
	}
	type object = map[string]any
	definitions := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	var kinds sync.WaitGroup
	defer kinds.Wait()
	for i := range 10 {
		kinds.Go(func() {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				group := fmt.Sprintf("g%d.watches.test", i)
				_, err := definitions.Create(t.Context(), &unstructured.Unstructured{Object: object{
					"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": object{"name": "things." + group},
					"spec": object{
						"group": group, "scope": "Cluster", "names": object{"plural": "things", "kind": "Thing"},
						"versions": []any{object{"name": "v1", "served": true, "storage": true, "schema": object{"openAPIV3Schema": object{"type": "object"}}}},
					},
				}}, metav1.CreateOptions{})
				harness.Must(t, err)
				things := client.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: "things"})
				harness.Eventually(t, "the kind to be served", func() error {
					_, err := things.Create(t.Context(), &unstructured.Unstructured{Object: object{"apiVersion": group + "/v1", "kind": "Thing", "metadata": object{"name": "first"}}}, metav1.CreateOptions{})
					return err
				})
				fromCache := metav1.ListOptions{ResourceVersion: "0"}
				events, err := things.Watch(t.Context(), fromCache)
				harness.Must(t, err)
				defer events.Stop()
				if event := <-events.ResultChan(); event.Type != watch.Added {
					t.Fatalf("the watch gave %+v", event)
				}
				if list, err := things.List(t.Context(), fromCache); err != nil || len(list.Items) != 1 {
					t.Errorf("the cached list is %v: %v", list, err)
				}
			})
		})
	}
}
