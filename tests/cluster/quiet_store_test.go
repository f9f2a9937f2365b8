package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"skerry/tests/harness"
)

func TestQuietSQLite(t *testing.T) {
	c := harness.StartCluster(t, harness.NewHost(t), "--kube-apiserver-arg=etcd-compaction-interval=3s", "--kube-apiserver-arg=watch-cache-sizes=limitranges#1")
	nodeLease := func(t *testing.T) *coordinationv1.Lease {
		leases, err := c.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(t.Context(), metav1.ListOptions{})
		if harness.Must(t, err); len(leases.Items) != 1 {
			t.Fatalf("the node's leases are %v", leases.Items)
		}
		return &leases.Items[0]
	}

	step(t, "a resource gets a cache from many watches or from a flag", func(t *testing.T) {
		cached := func(resource string) bool {
			return strings.Contains(c.Kubectl(t, "get", "--raw=/metrics"), `apiserver_watch_cache_initializations_total{group="",resource="`+resource+`"}`)
		}
		if cached("podtemplates") || !cached("limitranges") {
			t.Fatal("the wrong resources have caches")
		}
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		templates := c.Client.CoreV1().PodTemplates(c.Namespace)
		var watches []watch.Interface
		for range 10 {
			w, err := templates.Watch(ctx, metav1.ListOptions{SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan})
			harness.Must(t, err)
			if event := <-w.ResultChan(); event.Type != watch.Bookmark {
				t.Fatalf("an empty list ends with %v", event)
			}
			watches = append(watches, w)
		}
		_, err := templates.Create(ctx, &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Template: corev1.PodTemplateSpec{Spec: harness.Pod("a", "serve").Spec}}, metav1.CreateOptions{})
		harness.Must(t, err)
		for i, w := range watches {
			event := <-w.ResultChan()
			for event.Type == watch.Bookmark {
				event = <-w.ResultChan()
			}
			if event.Type != watch.Added {
				t.Errorf("watch %d got %v", i, event)
			}
		}
		if list, err := templates.List(ctx, metav1.ListOptions{}); err != nil || len(list.Items) != 1 || !cached("podtemplates") {
			t.Errorf("there is no cache, or its list is %v: %v", list, err)
		}
	})

	step(t, "heartbeats and compaction leave the files alone", func(t *testing.T) {
		harness.Eventually(t, "a whole round of heartbeats with no write", func() error {
			files := fingerprint(t, c.Host, filepath.Dir(sqliteFile))
			roles, err := c.Client.RbacV1().ClusterRoles().List(t.Context(), metav1.ListOptions{Limit: 1})
			harness.Must(t, err)
			for range 2 {
				last := nodeLease(t)
				harness.Eventually(t, "a renewal", func() error {
					if nodeLease(t).Spec.RenewTime.Equal(last.Spec.RenewTime) {
						return fmt.Errorf("the last was at %s", last.Spec.RenewTime)
					}
					return nil
				})
				// The kubelet does this every five minutes.
				report := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","lastHeartbeatTime":%q}]}}`, time.Now().Format(time.RFC3339))
				_, err := c.Client.CoreV1().Nodes().Patch(t.Context(), last.Name, types.StrategicMergePatchType, []byte(report), metav1.PatchOptions{FieldManager: heartbeatManager(t, c, last.Name)}, "status")
				harness.Must(t, err)
			}
			if _, err := c.Client.RbacV1().ClusterRoles().List(t.Context(), metav1.ListOptions{Continue: roles.Continue}); !apierrors.IsResourceExpired(err) {
				return fmt.Errorf("a list's token has not expired: %v", err)
			}
			if now := fingerprint(t, c.Host, filepath.Dir(sqliteFile)); !slices.Equal(files, now) {
				return fmt.Errorf("the files were %q, and are %q", files, now)
			}
			return nil
		})
	})

	step(t, "a power cut loses heartbeats, but no version goes back", func(t *testing.T) {
		leases := c.Client.CoordinationV1().Leases(c.Namespace)
		lease, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "leader"}}, metav1.CreateOptions{})
		harness.Must(t, err)
		for i, holder := range []string{"first", "second", "second", "second"} {
			lease.Spec.HolderIdentity, lease.Spec.RenewTime = &holder, &metav1.MicroTime{Time: time.Unix(int64(i), 0)}
			lease, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
			harness.Must(t, err)
		}
		harness.Must(t, c.PowerCut())
		harness.Must(t, c.Boot())
		namespace := c.Namespace
		c = harness.StartCluster(t, c.Host)
		leases = c.Client.CoordinationV1().Leases(namespace)
		now, err := leases.Get(t.Context(), "leader", metav1.GetOptions{})
		if harness.Must(t, err); *now.Spec.HolderIdentity != "second" || now.Spec.RenewTime.Unix() != 1 || revision(t, now) <= revision(t, lease) {
			t.Errorf("the lease was %v, and is %v", lease, now)
		}
		w, err := leases.Watch(t.Context(), metav1.ListOptions{ResourceVersion: lease.ResourceVersion, TimeoutSeconds: new(int64(60))})
		harness.Must(t, err)
		if event := <-w.ResultChan(); event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
			t.Errorf("a watch from the lost version got %v", event)
		}
	})
}

// heartbeatManager is the name under which the kubelet writes its Node's status.
func heartbeatManager(t *testing.T, c *harness.Cluster, name string) string {
	node, err := c.Client.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	harness.Must(t, err)
	i := slices.IndexFunc(node.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
		return strings.Contains(m.FieldsV1.GetRawString(), `{\"type\":\"Ready\"}`)
	})
	if i < 0 {
		t.Fatalf("nobody manages the Ready condition: %v", node.ManagedFields)
	}
	return node.ManagedFields[i].Manager
}
