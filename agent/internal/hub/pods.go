package hub

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// podMemory is what the hub keeps for a pod, as long as the pod exists.
type podMemory struct {
	// tokens are replaced but never dropped: an expired one still lets the pod start.
	tokens map[string]object
	// fetchedFor names the service account of those that this process has fetched.
	fetchedFor map[string]types.UID
	// images maps each pulled name to the image's id.
	images map[string]string
	// status is the kubelet's latest, while the server does not have it.
	status *corev1.PodStatus
	// pushedAs is the version under which the server took that status, if it has.
	pushedAs uint64
	// Whether the kubelet has looked at the pod since it started, and whether
	// it has reported on it since the link came up.
	confirmed, reportedOnline bool
	// maybeUnready is whether the kubelet's last report may have said so.
	maybeUnready bool
	// failure is what KeepFailed adds to each patch of the pod's status.
	failure []byte
}

func newPodMemory() *podMemory {
	return &podMemory{tokens: map[string]object{}, fetchedFor: map[string]types.UID{}, images: map[string]string{}}
}

func (h *Hub) memoryOf(uid types.UID) *podMemory {
	if h.perPod[uid] == nil {
		h.perPod[uid] = newPodMemory()
	}
	return h.perPod[uid]
}

func isReady(o object) bool {
	pod, ok := o.(*corev1.Pod)
	return ok && pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func finished(status *corev1.PodStatus) bool {
	return status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed
}

// Pods lists the node's pods, with the kubelet's latest status.
func (h *Hub) Pods() (pods []*corev1.Pod) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(h.pods.shown)) {
		pods = append(pods, h.pods.shown[name].(*corev1.Pod))
	}
	return pods
}

// ReadyPods lists those of Pods that take traffic.
func (h *Hub) ReadyPods() (uids []types.UID) {
	for _, pod := range h.Pods() {
		if isReady(pod) {
			uids = append(uids, pod.UID)
		}
	}
	return uids
}

// RecordImage notes which image a pod got for a name.
func (h *Hub) RecordImage(pod types.UID, name, id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if images := h.memoryOf(pod).images; images[name] != id {
		images[name] = id
		h.changed()
	}
}

// RecordedImage returns what RecordImage noted, or nothing.
func (h *Hub) RecordedImage(pod types.UID, name string) (id string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.memoryOf(pod).images[name]
}

// remount has the kubelet refresh the volumes of the pods that use ref.
func (h *Hub) remount(ref Ref) {
	const headStart = 300 * time.Millisecond // for the kubelet's own copy of ref
	time.AfterFunc(headStart, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, pod := range h.pods.shown {
			if slices.Contains(h.Uses(pod), ref) {
				h.touch(pod)
			}
		}
	})
}

// touch has the kubelet refresh a pod's volumes. It would take up to 90 s,
// unless it sees the pod change; so it is shown a change, and at once the pod
// as it was.
func (h *Hub) touch(pod object) {
	if h.pods.withheld[nameOf(pod.GetNamespace(), pod.GetName())] {
		return
	}
	touched := clone(pod.(*corev1.Pod))
	metav1.SetMetaDataAnnotation(&touched.ObjectMeta, "skerry.internal/refresh", "true")
	for w := range h.pods.watchers {
		w.notify(pod, touched)
		w.notify(touched, pod)
	}
}
