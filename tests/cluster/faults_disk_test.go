package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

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

func TestFaultsDisk(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	h := harness.NewHost(t)
	flags := []string{"--kube-apiserver-arg=etcd-compaction-interval=2s"}
	c := harness.StartCluster(t, h, flags...)
	url := runBehindService(t, c, harness.Pod("web", "serve"))
	run := h.Call(t, url)
	acknowledged := map[string]*corev1.ConfigMap{}

	// writeUntilRefused goes on, since the datastore's files have some room of their own.
	writeUntilRefused := func(t *testing.T, words ...string) {
		t.Helper()
		for range 100 {
			write, err := createConfigMap(t.Context(), c, strings.Repeat("x", 200_000))
			if err != nil {
				expectError(t, err, words...)
				return
			}
			acknowledged[write.Name] = write
		}
		t.Fatal("no write was refused")
	}
	// expectService reads from several connections at once, and past the API server's cache.
	expectService := func(t *testing.T) {
		t.Helper()
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() {
				if _, err := c.Client.CoreV1().Pods(c.Namespace).Get(t.Context(), "web", metav1.GetOptions{}); err != nil {
					t.Error(err)
				}
			})
		}
		readers.Wait()
		expectText(t, c.Kubectl(t, "get", "pods"), "web", "Running")
		expectSameRun(t, run, h.Call(t, url))
	}
	expectRecovery := func(t *testing.T, pod string) {
		t.Helper()
		expectWrites(t, c, acknowledged)
		c.RunPod(t, harness.Pod(pod, "serve"))
		harness.Eventually(t, "every component to be well", func() error {
			status, err := h.Status()
			for _, component := range status.Components {
				if component.State != "ok" {
					err = fmt.Errorf("%+v", component)
				}
			}
			return err
		})
		expectService(t)
		if log := c.Server.Log(t); strings.Contains(log, "Restarting") || strings.Contains(log, "the process stopped") {
			t.Errorf("something has crashed:\n%s", log)
		}
	}

	step(t, "a new kind's first object reaches watches and cached lists", func(t *testing.T) { checkNewKinds(t, c) })

	step(t, "full", func(t *testing.T) {
		fillDisk(t, h)
		writeUntilRefused(t, "disk is full", "Fix: free some space")
		waitForProblem(t, h, "the disk of "+dataDir+" is full")
		expectService(t)
		harness.Must(t, os.Remove(h.Path(filler)))
		h.Sync(t)
		expectRecovery(t, "after-full")
	})

	// A file system cannot be made read-only under open files, and then writable again. Its files can.
	step(t, "read-only", func(t *testing.T) {
		chattr := func(change string) {
			// Temporary files come and go.
			_, _ = h.Try("chattr", "-R", "-f", change, dataDir+"/server", dataDir+"/agent/cache", containerdMeta, "/var/lib/kubelet")
		}
		chattr("+i")
		defer chattr("-i")
		writeUntilRefused(t, "read-only", "Fix:")
		waitForProblem(t, h, "the datastore takes no writes", "read-only")
		expectService(t)
		chattr("-i")
		harness.Eventually(t, "a write", func() error {
			_, err := createConfigMap(t.Context(), c, "again")
			return err
		})
		expectRecovery(t, "after-read-only")
	})

	step(t, "writing and listing without pause", func(t *testing.T) {
		var first string
		for i := range 30 {
			write, err := createConfigMap(t.Context(), c, strings.Repeat("x", 500_000))
			harness.Must(t, err)
			harness.Must(t, c.Client.CoreV1().ConfigMaps(c.Namespace).Delete(t.Context(), write.Name, metav1.DeleteOptions{}))
			if i == 0 {
				first = write.ResourceVersion
			}
			if wal, err := os.Stat(h.Path(sqliteFile + "-wal")); err != nil || wal.Size() > 16<<20 {
				t.Fatalf("the WAL is %+v: %v", wal, err)
			}
			expectService(t)
		}
		harness.Eventually(t, "compaction", func() error {
			_, err := c.Client.CoreV1().Secrets(c.Namespace).List(t.Context(), metav1.ListOptions{ResourceVersion: first, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
			if apierrors.IsResourceExpired(err) {
				return nil
			}
			return fmt.Errorf("revision %s has not expired: %w", first, err)
		})
		expectRecovery(t, "after-load")
	})

	step(t, "a boot on a full disk", func(t *testing.T) {
		c.Server.Stop(t)
		h.Sync(t)
		cutPowerAndBoot(t, h)
		fillDisk(t, h)
		c = harness.StartCluster(t, h, flags...)
		expectText(t, c.Server.Log(t), "is full")
		run = h.Call(t, url)
		expectService(t)
		harness.Must(t, os.Remove(h.Path(filler)))
		h.Sync(t)
		expectRecovery(t, "after-boot")
		harness.Eventually(t, "space to be reserved again", func() error {
			_, err := os.Stat(h.Path(dataDir + "/reserve"))
			return err
		})
	})

	step(t, "an imported image that is unused outlasts the collection of images", func(t *testing.T) {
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
