package hub

import (
	"context"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"skerry/internal/wire"
)

const (
	nameField = "metadata.name="
	// unwatchedFor is how long a collection outlives its last client. It covers
	// the components' start after a boot.
	unwatchedFor = 10 * time.Minute
)

// byName is the source of one Secret or ConfigMap, which is all that a node may ask for.
func byName(ref Ref) source {
	return source{Version: "v1", Resource: ref.Resource, Namespace: ref.Namespace, Fields: nameField + ref.Name}
}

func (s source) onlyName() string { return strings.TrimPrefix(s.Fields, nameField) }

func watchedByName(resource string) bool { return resource == "secrets" || resource == "configmaps" }

// forPods reports whether a source is one that only a pod's use keeps. The rest are the add-ons'.
func (s source) forPods() bool {
	return watchedByName(s.Resource) && s.Namespace != wire.SystemNamespace && s != byName(Ref{"configmaps", metav1.NamespaceSystem, wire.CustomDNS})
}

// used finds all that the node's unfinished pods lead to.
func (h *Hub) used() map[Ref]bool {
	used := map[Ref]bool{{"csinodes", "", h.Node}: true}
	var visit func(object)
	visit = func(o object) {
		for _, ref := range h.Uses(o) {
			if used[ref] = true; h.remembered[ref] != nil {
				visit(h.remembered[ref])
			}
		}
	}
	for _, pod := range h.pods.shown {
		if !finished(&pod.(*corev1.Pod).Status) {
			visit(pod)
		}
	}
	for ref, o := range h.remembered {
		if attachment, ok := o.(*storagev1.VolumeAttachment); ok {
			used[ref] = used[Ref{"persistentvolumes", "", ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "")}]
		}
	}
	return used
}

// prune keeps the cache to what the node uses, and fetches a pod's Secrets
// and ConfigMaps before the kubelet asks, by when the link may be gone.
func (h *Hub) prune(context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	used := h.used()
	for ref := range used {
		if watchedByName(ref.Resource) {
			h.collection(byName(ref))
		}
	}
	before := len(h.collections) + len(h.remembered)
	maps.DeleteFunc(h.collections, func(s source, c *collection) bool {
		keep := c == h.pods || c == h.nodes || len(c.watchers) > 0
		if s.forPods() {
			keep = keep || used[Ref{s.Resource, s.Namespace, s.onlyName()}]
		} else {
			keep = keep || h.session == nil || time.Since(c.lastUsed) < unwatchedFor
		}
		if !keep {
			c.stop()
		}
		return !keep
	})
	maps.DeleteFunc(h.remembered, func(ref Ref, _ object) bool { return !used[ref] })
	if len(h.collections)+len(h.remembered) != before {
		h.changed()
	}

	present := map[types.UID]bool{}
	for _, pod := range h.pods.objects {
		present[pod.GetUID()] = true
	}
	maps.DeleteFunc(h.perPod, func(uid types.UID, _ *podMemory) bool { return !present[uid] })
	return nil
}
