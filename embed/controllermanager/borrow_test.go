package controllermanager

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
)

func TestBorrowedInformersShareObjectsAndWaitForTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owner := informers.NewSharedInformerFactory(fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "pi"}}), 0)
		owner.Core().V1().Nodes().Informer()
		owner.StartWithContext(t.Context())
		owner.WaitForCacheSyncWithContext(t.Context())

		borrower := informers.NewSharedInformerFactory(nil, 0) // with no client, it can have no informer of its own
		borrow(borrower, owner)
		var seen atomic.Int32
		if _, err := borrower.Core().V1().Nodes().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { seen.Add(1) }}); err != nil {
			t.Fatal(err)
		}
		if synctest.Wait(); seen.Load() != 0 {
			t.Error("a handler was called before its factory started")
		}
		borrower.StartWithContext(t.Context())
		if synctest.Wait(); seen.Load() != 1 {
			t.Errorf("after the start the handler saw %d nodes, want 1", seen.Load())
		}
	})
}
