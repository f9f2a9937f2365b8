package hub

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// observe returns what a component's event handlers have heard of the Services
// that have a cluster IP, as each one's address by name.
func observe(t *testing.T, client kubernetes.Interface) func() map[string]string {
	var mu sync.Mutex
	heard := map[string]string{}
	note := func(o any, exists bool) {
		mu.Lock()
		defer mu.Unlock()
		service := o.(*corev1.Service)
		if heard[service.Name] = service.Spec.ClusterIP; !exists {
			delete(heard, service.Name)
		}
	}
	informer := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTweakListOptions(func(o *metav1.ListOptions) {
		o.FieldSelector = "spec.clusterIP!=None"
	})).Core().V1().Services().Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(o any) { note(o, true) }, UpdateFunc: func(_, o any) { note(o, true) }, DeleteFunc: func(o any) { note(o, false) },
	})
	must(t, err)
	go informer.RunWithContext(t.Context())
	eventually(t, "the informer", informer.HasSynced)
	return func() map[string]string {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(heard)
	}
}

func TestClientsConvergeThroughCutsRestoresAndReboots(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	server, dir := newFakeServer(t), t.TempDir()
	server.setLink(true)
	_, client, stop := boot(t, server, dir)
	heard := observe(t, client)
	edit := func() {
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: strconv.Itoa(random.IntN(5))}}
		service.Spec.ClusterIP = []string{"None", "10.0.0.1", "10.0.0.2", "10.0.0.3"}[random.IntN(4)]
		server.record("services", []watch.EventType{watch.Modified, watch.Modified, watch.Deleted}[random.IntN(3)], service)
	}
	expect := func(what string) {
		want := map[string]string{}
		objects, _ := server.state("services")
		for name, o := range objects {
			if ip := o.(*corev1.Service).Spec.ClusterIP; ip != "None" {
				want[name] = ip
			}
		}
		eventually(t, what, func() bool { return maps.Equal(heard(), want) })
	}

	for range 20 {
		server.setLink(false)
		edit()
		server.setLink(true)
		edit()
		expect("the changes made during a cut")
	}
	server.mu.Lock()
	if server.lists > 3+2 { // the first cut may have come in the middle of the lists of pods and Nodes
		t.Errorf("%d lists were made, so watches did not resume", server.lists)
	}
	server.mu.Unlock()

	for range 10 {
		server.setLink(false)
		server.mu.Lock()
		server.history, server.epoch = server.history[:len(server.history)-3], server.epoch+1
		server.mu.Unlock()
		for range random.IntN(6) { // which reuses resource versions
			edit()
		}
		server.setLink(true)
		expect("a restored server's state")
	}

	server.setLink(false)
	stop()
	_, client, _ = boot(t, server, dir)
	heard = observe(t, client)
	expect("the state from the disk")
}

func TestAFinishedPodStaysFinishedAndItsSecretGoes(t *testing.T) {
	server, dir := newFakeServer(t), t.TempDir()
	server.record("secrets", watch.Added, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "login"}})
	server.record("pods", watch.Added, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "job", UID: "1"},
		Spec:       corev1.PodSpec{ImagePullSecrets: []corev1.LocalObjectReference{{Name: "login"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	})
	server.setLink(true)
	h, client, _ := boot(t, server, dir)
	eventually(t, "the Secret to be saved, unasked", func() bool { return h.Cache().Objects["secrets"] == 1 })
	server.setLink(false)
	_, err := client.CoreV1().Pods("default").Patch(t.Context(), "job", types.StrategicMergePatchType,
		[]byte(`{"metadata":{"uid":"1"},"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status")
	must(t, err)

	// The first hub is not stopped, so the disk is as a power cut would leave it.
	rebooted, _, _ := boot(t, server, dir)
	if pods := rebooted.Pods(); len(pods) != 1 || pods[0].Status.Phase != corev1.PodSucceeded || rebooted.Cache().Objects["secrets"] != 0 {
		t.Errorf("after the reboot there are %v and %v", pods, rebooted.Cache())
	}
}

func TestTheKubeletCannotUndoAnEviction(t *testing.T) {
	for _, online := range []bool{true, false} {
		server := newFakeServer(t)
		want := map[string]string{"hog": "Failed/Evicted/full", "other": "Running//"}
		for name := range want {
			server.record("pods", watch.Added, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name)},
				Status:     corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted", Message: "full", PodIP: "10.42.0.2"},
			})
		}
		server.setLink(true)
		h, client, _ := boot(t, server, t.TempDir())
		eventually(t, "the pods", func() bool { return len(h.Pods()) == len(want) })
		if !online {
			server.setLink(false)
		}
		h.KeepFailed("hog", "Evicted", "full")
		for name := range want {
			pod, err := client.CoreV1().Pods("default").Patch(t.Context(), name, types.StrategicMergePatchType,
				[]byte(`{"status":{"phase":"Running","reason":null,"message":null,"podIP":null,"hostIP":"192.0.2.1"}}`), metav1.PatchOptions{}, "status")
			must(t, err)
			if s := pod.Status; fmt.Sprintf("%s/%s/%s", s.Phase, s.Reason, s.Message) != want[name] || s.PodIP != "" || s.HostIP == "" {
				t.Errorf("online %v: %s has %+v", online, name, s)
			}
		}
		if stored, _ := server.state("pods"); (stored["hog"].(*corev1.Pod).Status.HostIP != "") != online {
			t.Errorf("online %v: the server has %+v", online, stored["hog"])
		}
	}
}

func TestHeartbeatsCauseNoWrite(t *testing.T) {
	server := newFakeServer(t)
	beat := func(second int64, status corev1.ConditionStatus) {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "edge"}}
		node.Status.Conditions = []corev1.NodeCondition{{Status: status, LastHeartbeatTime: metav1.Unix(second, 0)}}
		server.record("nodes", watch.Modified, node)
	}
	beat(1, corev1.ConditionTrue)
	server.setLink(true)
	h, client, _ := boot(t, server, t.TempDir())
	_, err := client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=edge"})
	must(t, err)
	savedAfter := func(second int64, status corev1.ConditionStatus) Cache {
		beat(second, status)
		eventually(t, "the heartbeat", func() bool {
			nodes, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
			return err == nil && nodes.Items[0].Status.Conditions[0].LastHeartbeatTime.Unix() == second
		})
		must(t, h.Flush())
		return h.Cache()
	}
	first, same, changed := savedAfter(2, corev1.ConditionTrue), savedAfter(3, corev1.ConditionTrue), savedAfter(4, corev1.ConditionFalse)
	if !same.Saved.Equal(first.Saved) || changed.Saved.Equal(first.Saved) {
		t.Errorf("saved at %v, %v and %v", first.Saved, same.Saved, changed.Saved)
	}
}

func TestOfflineNoRequestHoldsUpAllPods(t *testing.T) {
	_, client, _ := boot(t, newFakeServer(t), t.TempDir())
	pods := client.CoreV1().Pods("default")
	_, create := pods.Create(t.Context(), &corev1.Pod{}, metav1.CreateOptions{})
	_, get := pods.Get(t.Context(), "mirror", metav1.GetOptions{})
	_, claim := client.CoreV1().PersistentVolumeClaims("default").Get(t.Context(), "data", metav1.GetOptions{})
	for i, err := range []error{create, get, claim, pods.Delete(t.Context(), "old", metav1.DeleteOptions{})} {
		if !apierrors.IsServiceUnavailable(err) {
			t.Errorf("request %d gave %v", i, err)
		}
	}
	if _, err := client.StorageV1().CSINodes().Update(t.Context(), &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "edge"}}, metav1.UpdateOptions{}); err != nil {
		t.Errorf("updating the CSINode gave %v", err)
	}
}

func TestAfterABootDevicePodsWaitAndNewAddressesStay(t *testing.T) {
	server, dir := newFakeServer(t), t.TempDir()
	gpu := corev1.ResourceRequirements{Limits: corev1.ResourceList{"example.com/gpu": resource.MustParse("1")}}
	server.record("nodes", watch.Added, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "edge"}})
	server.record("pods", watch.Added, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "vision", UID: "1"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: gpu}}},
	})
	server.setLink(true)
	h, _, stop := boot(t, server, dir)
	eventually(t, "the cache", func() bool { return h.Cache().Objects["pods"] == 1 && h.Cache().Objects["nodes"] == 1 })
	server.setLink(false)
	stop()

	h, client, _ := boot(t, server, dir)
	for allocatable := range 2 {
		_, err := client.CoreV1().Nodes().PatchStatus(t.Context(), "edge", fmt.Appendf(nil, `{"status":{"allocatable":{"example.com/gpu":"%d"},
			"addresses":[{"type":"InternalIP","address":"10.0.0.9"}],"conditions":[{"type":"Ready","lastHeartbeatTime":null}]}}`, allocatable))
		must(t, err)
		pods, err := client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=edge"})
		if must(t, err); len(pods.Items) != allocatable {
			t.Errorf("with %d devices the kubelet sees %d pods", allocatable, len(pods.Items))
		}
	}

	server.setLink(true)
	eventually(t, "the link", func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return h.session != nil
	})
	h.refresh()
	nodes, err := client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if must(t, err); len(nodes.Items[0].Status.Addresses) != 1 {
		t.Errorf("the Node went back to the addresses %v", nodes.Items[0].Status.Addresses)
	}
}

// With a pause that doubled after each, these would take a quarter of an hour.
func TestWatchesThatEndEarlyStillCatchUp(t *testing.T) {
	server := newFakeServer(t)
	server.setLink(true)
	_, client, _ := boot(t, server, t.TempDir())
	heard := observe(t, client)
	server.overloaded.Store(true)
	const events = 40
	for i := range events {
		server.record("services", watch.Added, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: strconv.Itoa(i)}})
	}
	eventually(t, "every event", func() bool { return len(heard()) == events })
}
