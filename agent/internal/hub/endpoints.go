package hub

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

func endpointSlices() source {
	return source{Group: discoveryv1.GroupName, Version: "v1", Resource: "endpointslices"}
}

// PeersToAsk lists the other nodes with endpoints, while the server's word on
// those is missing or stale.
func (h *Hub) PeersToAsk() (nodes []*corev1.Node) {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.collections[endpointSlices()]
	stale := h.session == nil || h.catchingUp() && len(h.peers) > 0
	if c == nil || !stale {
		return nil
	}
	for _, o := range c.objects {
		for _, endpoint := range o.(*discoveryv1.EndpointSlice).Endpoints {
			node, ok := h.nodes.objects[ptr.Deref(endpoint.NodeName, "")].(*corev1.Node)
			if ok && node.Name != h.Node && !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// SetPeers takes the ready pods of other nodes, by name. The endpoints of those
// left out stay as the server last had them.
func (h *Hub) SetPeers(peers map[string][]types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !maps.EqualFunc(h.peers, peers, slices.Equal) {
		h.peers = peers
		h.showEndpoints()
	}
}

func (h *Hub) showEndpoints() {
	if c := h.collections[endpointSlices()]; c != nil {
		for name := range c.objects {
			h.show(c, name)
		}
	}
}

// withLocalReadiness corrects a slice's readiness, the one thing in it that
// goes stale: pods keep their addresses. Just after a reconnect it only keeps
// endpoints ready, since the server still takes their nodes for dead.
func (h *Hub) withLocalReadiness(slice *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	offline := h.session == nil
	if !offline && !h.catchingUp() {
		return slice
	}
	corrected := slice
	for i, endpoint := range slice.Endpoints {
		ready, known := h.readiness(endpoint)
		if !known || !offline && !ready || ready == ptr.Deref(endpoint.Conditions.Serving, true) {
			continue
		}
		if corrected == slice {
			corrected = clone(slice)
		}
		conditions := &corrected.Endpoints[i].Conditions
		conditions.Serving = &ready
		conditions.Ready = new(ready && !ptr.Deref(conditions.Terminating, false) || h.publishesUnready(slice))
	}
	return corrected
}

func (h *Hub) readiness(endpoint discoveryv1.Endpoint) (ready, known bool) {
	pod := endpoint.TargetRef
	if pod == nil || pod.Kind != "Pod" || endpoint.NodeName == nil {
		return false, false
	}
	if *endpoint.NodeName == h.Node {
		own := h.pods.shown[nameOf(pod.Namespace, pod.Name)]
		return isReady(own) && own.GetUID() == pod.UID, true
	}
	pods, known := h.peers[*endpoint.NodeName]
	return slices.Contains(pods, pod.UID), known
}

func (h *Hub) publishesUnready(slice *discoveryv1.EndpointSlice) bool {
	services := h.collections[source{Version: "v1", Resource: "services"}]
	if services == nil {
		return false
	}
	service, ok := services.objects[nameOf(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])].(*corev1.Service)
	return ok && service.Spec.PublishNotReadyAddresses
}
