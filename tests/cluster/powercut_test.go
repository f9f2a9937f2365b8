package cluster

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

const unsyncedFile = "/var/lib/unsynced"

// writeUntilPowerCut cuts the power amid writes from several clients, and
// returns those that the server acknowledged.
func writeUntilPowerCut(t *testing.T, c *harness.Cluster) []*corev1.ConfigMap {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var (
		mu      sync.Mutex // guards writes
		writes  []*corev1.ConfigMap
		writers sync.WaitGroup
	)
	for writer := range 8 {
		writers.Go(func() {
			for n := 0; ; n++ {
				write, err := createConfigMap(ctx, c, fmt.Sprintf("write %d of writer %d", n, writer))
				if err != nil {
					return
				}
				mu.Lock()
				writes = append(writes, write)
				mu.Unlock()
			}
		})
	}
	harness.Eventually(t, "200 writes", func() error {
		mu.Lock()
		defer mu.Unlock()
		if len(writes) < 200 {
			return fmt.Errorf("%d were acknowledged", len(writes))
		}
		return nil
	})
	c.Run(t, "rm", "-f", unsyncedFile)
	c.WriteFile(t, unsyncedFile, "only in the page cache", 0o644)
	harness.Must(t, c.PowerCut())
	cancel()
	writers.Wait()
	return writes
}

func createConfigMap(ctx context.Context, c *harness.Cluster, text string) (*corev1.ConfigMap, error) {
	return c.Client.CoreV1().ConfigMaps(c.Namespace).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "write-"},
		Data:       map[string]string{"text": text},
	}, metav1.CreateOptions{})
}

func expectWrites(t *testing.T, c *harness.Cluster, acknowledged map[string]*corev1.ConfigMap) {
	t.Helper()
	if len(acknowledged) == 0 {
		t.Fatal("no write was recorded, so none can be missed")
	}
	list, err := c.Client.CoreV1().ConfigMaps(c.Namespace).List(t.Context(), metav1.ListOptions{})
	harness.Must(t, err)
	intact := 0
	for _, got := range list.Items {
		if want := acknowledged[got.Name]; want != nil && got.ResourceVersion == want.ResourceVersion && got.Data["text"] == want.Data["text"] {
			intact++
		}
	}
	if intact != len(acknowledged) {
		t.Fatalf("%d of %d acknowledged writes survived", intact, len(acknowledged))
	}
	t.Logf("all %d acknowledged writes survived", intact)

	next, err := createConfigMap(t.Context(), c, "after the cut")
	harness.Must(t, err)
	for _, write := range acknowledged {
		if revision(t, write) >= revision(t, next) {
			t.Fatalf("resource versions went back from %s to %s", write.ResourceVersion, next.ResourceVersion)
		}
	}
}

func revision(t *testing.T, object metav1.Object) int64 {
	t.Helper()
	n, err := strconv.ParseInt(object.GetResourceVersion(), 10, 64)
	harness.Must(t, err)
	return n
}
