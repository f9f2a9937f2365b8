package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

func patched[T any](original *T, contentType string, patch []byte) (*T, error) {
	text, err := json.Marshal(original)
	if err != nil {
		return nil, err
	}
	if contentType == string(types.MergePatchType) {
		text, err = jsonpatch.MergePatch(text, patch)
	} else {
		text, err = strategicpatch.StrategicMergePatch(text, patch, original)
	}
	if err != nil {
		return nil, err
	}
	result := new(T)
	return result, json.Unmarshal(text, result)
}

// aheadOfServer reports whether the hub has a status for the pod that the
// server does not. Until it does, the kubelet's changes must build on the hub's.
func (h *Hub) aheadOfServer(ref Ref) bool {
	pod := h.pods.objects[nameOf(ref.Namespace, ref.Name)]
	return pod != nil && h.memoryOf(pod.GetUID()).status != nil
}

func (h *Hub) getPodExchange(ref Ref) exchange {
	local := func() *reply { return found(h.pods.shown[nameOf(ref.Namespace, ref.Name)]) }
	return exchange{instead: func() *reply { return cmp.Or(local(), h.refuseOffline()) }, first: func() *reply {
		if pod := h.pods.objects[nameOf(ref.Namespace, ref.Name)]; pod != nil {
			h.memoryOf(pod.GetUID()).confirmed = true
		}
		if h.aheadOfServer(ref) {
			return local()
		}
		return nil
	}}
}

// KeepFailed has every patch of a pod's status say that it has failed, and why.
// Until the kubelet next syncs the pod, it would put back the phase that it has
// cached. That cache ends with this process, so the disk need not know.
func (h *Hub) KeepFailed(pod types.UID, reason, message string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	status := map[string]any{"phase": corev1.PodFailed, "reason": reason, "message": message}
	h.memoryOf(pod).failure, _ = json.Marshal(map[string]any{"status": status}) // it has only strings
}

func (h *Hub) withFailure(pod object, patch []byte) []byte {
	if pod == nil || h.memoryOf(pod.GetUID()).failure == nil {
		return patch
	}
	if both, err := jsonpatch.MergeMergePatches(patch, h.memoryOf(pod.GetUID()).failure); err == nil {
		return both
	}
	return patch // which is malformed, and will be refused
}

func (h *Hub) podStatusExchange(ref Ref, patch []byte) exchange {
	name := nameOf(ref.Namespace, ref.Name)
	send := func() []byte { return h.withFailure(h.pods.objects[name], patch) }
	local := func() *reply {
		pod, ok := h.pods.shown[name].(*corev1.Pod)
		if !ok {
			return h.refuseOffline()
		}
		next, err := patched(pod, string(types.StrategicMergePatchType), send())
		if err == nil && next.UID != pod.UID {
			err = errors.New("the status is of an earlier pod of this name")
		}
		if err != nil {
			return replyError(err)
		}
		h.holdStatus(pod.UID, &next.Status)
		h.memoryOf(pod.UID).maybeUnready = !isReady(next)
		h.show(h.pods, name)
		return replyWith(http.StatusOK, next)
	}
	keep := func(pod object) {
		if pod != nil {
			h.memoryOf(pod.GetUID()).maybeUnready = !isReady(pod)
		}
	}
	return exchange{send: send, instead: local, keep: keep, first: func() *reply {
		if pod := h.pods.objects[name]; pod != nil && h.session != nil {
			memory := h.memoryOf(pod.GetUID())
			memory.reportedOnline, memory.maybeUnready = true, true // until the server's answer says otherwise
		}
		if h.aheadOfServer(ref) {
			return local()
		}
		return nil
	}}
}

func (h *Hub) holdStatus(pod types.UID, status *corev1.PodStatus) {
	memory := h.memoryOf(pod)
	memory.status, memory.pushedAs = status, 0
	h.changed()
	h.disk.urgent = h.disk.urgent || finished(status)
	h.push.Fire()
}

// podChanged settles a held status against the server's new word on the pod.
func (h *Hub) podChanged(previous, next object) {
	h.tidy.Fire()
	pod, ok := next.(*corev1.Pod)
	if !ok {
		return
	}
	memory := h.memoryOf(pod.UID)
	switch {
	case memory.status != nil && (finished(&pod.Status) || memory.pushedAs != 0 && versionOf(pod) >= memory.pushedAs):
		memory.status, memory.pushedAs = nil, 0
		h.changed()
	case memory.status != nil:
		h.push.Fire()
	case h.catchingUp() && memory.confirmed && !memory.reportedOnline && !memory.maybeUnready &&
		isReady(previous) && previous.GetUID() == pod.UID && !isReady(pod) && pod.DeletionTimestamp == nil && !finished(&pod.Status):
		// The server marked the pod unready while the node was silent. The
		// kubelet's last report still stands, and it would take 10 s to repeat it.
		h.holdStatus(pod.UID, &previous.(*corev1.Pod).Status)
	}
}

// withLocalStatus keeps the conditions that others own: readiness gates, and
// the notice of a disruption.
func (h *Hub) withLocalStatus(pod *corev1.Pod) *corev1.Pod {
	memory := h.perPod[pod.UID]
	if memory == nil || memory.status == nil {
		return pod
	}
	merged := clone(pod)
	memory.status.DeepCopyInto(&merged.Status)
	for _, theirs := range pod.Status.Conditions {
		i := slices.IndexFunc(merged.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == theirs.Type })
		if i < 0 && theirs.Type != corev1.PodResizePending && theirs.Type != corev1.PodResizeInProgress {
			merged.Status.Conditions = append(merged.Status.Conditions, theirs)
		} else if i >= 0 && strings.Contains(string(theirs.Type), "/") {
			merged.Status.Conditions[i] = theirs
		}
	}
	return merged
}

// pushReports gives the server what the kubelet reported meanwhile.
func (h *Hub) pushReports(ctx context.Context) error {
	return errors.Join(h.pushNodeStatus(ctx), h.pushPodStatuses(ctx))
}

func (h *Hub) pushPodStatuses(ctx context.Context) error {
	type pending struct {
		pod    *corev1.Pod
		status *corev1.PodStatus
	}
	var all []pending
	h.mu.Lock()
	session := h.session
	for _, o := range h.pods.objects {
		if memory := h.memoryOf(o.GetUID()); memory.status != nil && memory.pushedAs == 0 {
			all = append(all, pending{h.withLocalStatus(o.(*corev1.Pod)), memory.status})
		}
	}
	h.mu.Unlock()
	if session == nil || len(all) == 0 {
		return nil
	}
	client, err := restClient(session, "", "v1")
	if err != nil {
		return err
	}
	var tasks errgroup.Group
	tasks.SetLimit(8)
	for _, p := range all {
		tasks.Go(func() error {
			var stored corev1.Pod
			err := client.Put().Namespace(p.pod.Namespace).Resource("pods").Name(p.pod.Name).SubResource("status").Body(clone(p.pod)).Do(ctx).Into(&stored)
			if apierrors.IsInvalid(err) { // it never will be taken, and the kubelet reports again
				stored, err = *p.pod, nil
			}
			if err == nil {
				h.pushed(&stored, p.status)
			}
			return err // a conflict lasts until the watch has caught up
		})
	}
	return tasks.Wait()
}

func (h *Hub) pushed(stored *corev1.Pod, status *corev1.PodStatus) {
	h.mu.Lock()
	defer h.mu.Unlock()
	name := nameOf(stored.Namespace, stored.Name)
	if memory := h.memoryOf(stored.UID); memory.status != nil && equality.Semantic.DeepEqual(memory.status, status) {
		memory.pushedAs = versionOf(stored)
		h.podChanged(nil, h.pods.objects[name]) // the watch may have been first
		h.show(h.pods, name)
	}
}
