package lite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A site is a running store.
type site struct {
	*testing.T
	path   string
	store  *Store
	client kubernetes.Client
	stop   func()
	syncs  atomic.Int64
}

func newSite(t *testing.T) *site { return openSite(t, filepath.Join(t.TempDir(), "db")) }

func openSite(t *testing.T, path string) *site {
	s := &site{T: t, path: path, store: New()}
	s.store.reserveAhead = 20
	s.check(s.store.Open(path, func(err error) error { s.syncs.Add(1); return err }))
	ctx, cancel := context.WithCancel(context.Background())
	closed := make(chan error)
	go func() { closed <- s.store.Run(ctx) }()
	s.client, s.stop = kubernetes.Client{Client: s.store.Client()}, sync.OnceFunc(func() { cancel(); s.check(<-closed) })
	t.Cleanup(s.stop)
	return s
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// reopen after a crash starts from the files as they were while the store ran.
func (s *site) reopen(crash bool) *site {
	path := s.path
	if crash {
		path = filepath.Join(s.TempDir(), "db")
		s.check(os.CopyFS(filepath.Dir(path), os.DirFS(filepath.Dir(s.path))))
	}
	s.stop()
	return openSite(s.T, path)
}

func (s *site) put(key string, value []byte, at int64, ttl clientv3.LeaseID) int64 {
	reply, err := s.client.OptimisticPut(s.Context(), key, value, at, kubernetes.PutOptions{LeaseID: ttl})
	if err != nil || !reply.Succeeded {
		s.Errorf("cannot write %s: %v", key, err)
	}
	return reply.Revision
}

func stored(object interface{ Marshal() ([]byte, error) }) []byte {
	raw, _ := object.Marshal()
	envelope, _ := (&runtime.Unknown{Raw: raw}).Marshal()
	return append([]byte("k8s\x00"), envelope...)
}

func managed(times ...int64) (meta metav1.ObjectMeta) {
	for i, at := range times {
		meta.ManagedFields = append(meta.ManagedFields, metav1.ManagedFieldsEntry{Manager: fmt.Sprint(i), Time: new(metav1.Unix(at, 0))})
	}
	slices.SortFunc(meta.ManagedFields, func(a, b metav1.ManagedFieldsEntry) int { return a.Time.Compare(b.Time.Time) })
	return meta
}

func lease(holder string, at int64) []byte {
	return stored(&coordinationv1.Lease{ObjectMeta: managed(at), Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: &metav1.MicroTime{Time: time.Unix(at, 0)}}})
}

func TestWhatIsAHeartbeat(t *testing.T) {
	node := func(ready corev1.ConditionStatus, at int64) []byte {
		return stored(&corev1.Node{ObjectMeta: managed(at, 5), Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Status: ready, LastHeartbeatTime: metav1.Unix(at, 0)}}}})
	}
	address := func(ip string, renewals int64) []byte {
		//nolint:staticcheck // upstream stores it as this type
		return stored(&corev1.Endpoints{ObjectMeta: metav1.ObjectMeta{Generation: renewals}, Subsets: []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: ip}}}}})
	}
	for i, c := range []struct {
		kind         string
		before, next []byte
		want         bool
	}{
		{"leases", lease("a", 1), lease("a", 2), true},
		{"leases", lease("a", 1), lease("b", 2), false},
		{"leases", []byte("k8s:enc:1"), []byte("k8s:enc:2"), false},
		{"minions", node("True", 1), node("True", 9), true},
		{"minions", node("True", 1), node("False", 9), false},
		{"masterleases", address("192.0.2.1", 1), address("192.0.2.1", 2), true},
		{"peerserverleases", address("192.0.2.1", 1), address("192.0.2.1", 2), true},
		{"peerserverleases", address("192.0.2.1", 1), address("192.0.2.2", 2), false},
	} {
		if isHeartbeat("/registry/"+c.kind+"/a", c.before, c.next) != c.want {
			t.Errorf("case %d, of %s, is not %t", i, c.kind, c.want)
		}
	}
}

func TestHeartbeatsAndTheirCompactionWriteNothing(t *testing.T) {
	s := newSite(t)
	at := s.put("/registry/leases/a", lease("a", 0), 0, 0)
	syncs := s.syncs.Load()
	for i := range int64(5) {
		at = s.put("/registry/leases/a", lease("a", i+1), at, 0)
		turn, err := s.client.Txn(t.Context()).If(clientv3.Compare(clientv3.Version(compactionKey), "=", i)).Then(clientv3.OpPut(compactionKey, "1")).Commit()
		if s.check(err); !turn.Succeeded {
			t.Fatalf("%s is not at version %d", compactionKey, i)
		}
		_, err = s.client.Compact(t.Context(), at)
		s.check(err)
	}
	if _, err := s.client.List(t.Context(), "/", kubernetes.ListOptions{Revision: at - 1}); !errors.Is(err, rpctypes.ErrCompacted) || s.syncs.Load() != syncs {
		t.Errorf("an old list gave %v, after %d writes to the disk", err, s.syncs.Load()-syncs)
	}
}

func TestAnOldSecretGoesWithItsCompaction(t *testing.T) {
	s := newSite(t)
	old := s.put("/registry/secrets/a", []byte("plain"), 0, 0)
	_, err := s.client.Compact(t.Context(), s.put("/registry/secrets/a", []byte("encrypted"), old, 0))
	if s.check(err); !errors.Is(s.store.file.read([]int64{old}, func(int, []byte) {}), errNoRow) {
		t.Error("its row is still there")
	}
}

func TestAStalledDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		first := s.put("/first", []byte("a"), 0, 0)
		events := s.client.Watch(t.Context(), "/", clientv3.WithPrefix())
		disk, syncs := make(chan struct{}), 0
		s.store.file.wrote = func(err error) error { syncs++; <-disk; return err }
		var writers sync.WaitGroup
		var answered atomic.Int64
		for i := range 16 {
			writers.Go(func() { s.put(fmt.Sprint("/key", i), []byte("a"), 0, 0); answered.Add(1) })
			synctest.Wait()
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := s.client.OptimisticPut(impatient, "/given up", nil, 0, kubernetes.PutOptions{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a write that was given up gave %v", err)
		}
		list, err := s.client.List(t.Context(), "/", kubernetes.ListOptions{})
		select {
		case <-events:
			t.Error("a watch has heard of a write before its sync ended")
		default:
		}
		if err != nil || list.Count != 1 || list.Revision != first || answered.Load() != 0 {
			t.Errorf("before the sync has ended, %d writes are answered and %d keys show: %v", answered.Load(), list.Count, err)
		}
		close(disk)
		writers.Wait()
		if keys, _ := s.store.Usage("/"); keys != 17 || syncs != 2 {
			t.Errorf("there are %d keys after %d syncs", keys, syncs)
		}
	})
}

func TestKeysExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		expectAfter := func(seconds time.Duration, want int64) {
			t.Helper()
			time.Sleep(seconds * time.Second)
			synctest.Wait()
			if keys, _ := s.store.Usage("/"); keys != want {
				t.Fatalf("%d keys are left, not %d", keys, want)
			}
		}
		for i := range batchWrites + 1 {
			s.put(fmt.Sprint("/event", i), []byte("a"), 0, 3600)
		}
		s.put("/kept", []byte("a"), s.put("/kept", []byte("a"), 0, 15), 0)
		renewed := s.put("/registry/leases/a", lease("a", 1), 0, 15)
		expectAfter(10, batchWrites+3)
		s.put("/registry/leases/a", lease("a", 2), renewed, 15)
		expectAfter(14, batchWrites+3)
		expectAfter(2, batchWrites+2)
		s = s.reopen(true)
		expectAfter(3599, batchWrites+2)
		expectAfter(62, 1)
	})
}

func TestCompactionEndsAWatchThatIsNotRead(t *testing.T) {
	s := newSite(t)
	replies := s.client.Watch(t.Context(), "/a")
	var at int64
	for range 3 * shortQueue {
		at = s.put("/a", []byte("a"), at, 0)
	}
	_, err := s.client.Compact(t.Context(), at)
	s.check(err)
	for reply := range replies {
		if err = reply.Err(); reply.Header.Revision == at {
			break
		}
	}
	if !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("got %v", err)
	}
}

func TestAStartSweepsWithNoCompaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		old := s.put("/a", make([]byte, worthSweeping), 0, 0)
		s.put("/a", []byte("new"), old, 0)
		s = s.reopen(false)
		time.Sleep(time.Minute)
		if !errors.Is(s.store.file.read([]int64{old}, func(int, []byte) {}), errNoRow) {
			t.Error("the old row is still there")
		}
	})
}

func TestHeartbeatsTakeBoundedMemory(t *testing.T) {
	s := newSite(t)
	var at int64
	for i := range int64(15) {
		at = s.put("/registry/leases/a", lease(strings.Repeat("a", 200<<10), i), at, 0)
	}
	held := 0
	for e := range s.store.index.in(allKeys) {
		for _, v := range e.versions {
			held += len(v.value)
		}
	}
	if held == 0 || held > maxHeartbeatBytes {
		t.Errorf("heartbeats hold %d bytes", held)
	}
}

func TestWhatEtcdWouldRefuseIsRefused(t *testing.T) {
	s := newSite(t)
	if _, err := s.client.OptimisticPut(t.Context(), "/a", make([]byte, 1600<<10), 0, kubernetes.PutOptions{}); !errors.Is(err, rpctypes.ErrRequestTooLarge) {
		t.Errorf("got %v", err)
	}
}

func TestProgressFollowsAChangeOfTheSameRevision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		replies := s.client.Watch(t.Context(), "/a", clientv3.WithProgressNotify())
		at := s.put("/a", []byte("a"), 0, 0)
		<-replies
		select {
		case reply := <-replies:
			if !reply.IsProgressNotify() || reply.Header.Revision != at {
				t.Errorf("got %+v", reply)
			}
		case <-time.After(2 * progressEvery):
			t.Error("there is no report of progress")
		}
	})
}
