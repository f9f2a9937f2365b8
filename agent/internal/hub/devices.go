package hub

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// deviceWait is how long after a boot a device plugin may take to register.
const deviceWait = 3 * time.Minute

// withholdDevicePods keeps from a freshly booted kubelet the pods that use a
// device plugin. It would fail them for good if the plugin, itself a pod, has
// not registered yet; and offline, nothing would replace them.
func (h *Hub) withholdDevicePods() {
	for name, pod := range h.pods.shown {
		if len(devicesOf(pod)) > 0 && !finished(&pod.(*corev1.Pod).Status) {
			h.pods.withheld[name] = true
		}
	}
	time.AfterFunc(deviceWait, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.releaseDevicePods(func(corev1.ResourceName) bool { return false })
	})
}

// releaseDevicePods shows the kubelet those pods that lack no device.
func (h *Hub) releaseDevicePods(missing func(corev1.ResourceName) bool) {
	for name := range h.pods.withheld {
		if pod := h.pods.shown[name]; !slices.ContainsFunc(devicesOf(pod), missing) {
			delete(h.pods.withheld, name)
			for w := range h.pods.watchers {
				w.notify(nil, pod)
			}
		}
	}
}

func devicesOf(o object) (names []corev1.ResourceName) {
	pod, ok := o.(*corev1.Pod)
	if !ok {
		return nil
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for name, amount := range container.Resources.Limits {
			if strings.Contains(string(name), "/") && !amount.IsZero() {
				names = append(names, name)
			}
		}
	}
	return names
}
