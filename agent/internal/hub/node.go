package hub

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// patchLocalNode takes the kubelet's report while offline, without which it
// mounts no attached volume. Once the link is back, the kubelet sees the
// server's Node again.
func (h *Hub) patchLocalNode(ref Ref, contentType string, patch []byte) *reply {
	node, ok := h.nodes.shown[h.Node].(*corev1.Node)
	if !ok || h.session != nil || ref.Name != h.Node {
		return nil
	}
	node, err := patched(node, contentType, patch)
	if err != nil {
		return replyError(err)
	}
	h.localNode = node
	h.noteNodeReport(node, patch)
	h.show(h.nodes, h.Node)
	return replyWith(http.StatusOK, node)
}

// keepLocalAddresses holds on to addresses that changed while offline. Shown
// the old ones again, kube-proxy would give up.
func (h *Hub) keepLocalAddresses() {
	if local, ok := h.localNode.(*corev1.Node); ok {
		h.addresses = local.Status.Addresses
	}
}

// ownNode is how clients see the node's own Node.
func (h *Hub) ownNode(stored *corev1.Node) object {
	if h.localNode != nil {
		return h.localNode
	}
	if slices.Equal(h.addresses, stored.Status.Addresses) {
		h.addresses = nil
	}
	if h.addresses != nil {
		stored = clone(stored)
		stored.Status.Addresses = h.addresses
	}
	return stored
}

// noteNodeReport tells the kubelet's patches from others' by their heartbeat.
func (h *Hub) noteNodeReport(o object, patch []byte) {
	if node, ok := o.(*corev1.Node); ok && bytes.Contains(patch, []byte(`"lastHeartbeatTime"`)) {
		h.reportedNode = node
		h.releaseDevicePods(func(name corev1.ResourceName) bool {
			amount := node.Status.Allocatable[name]
			return amount.IsZero()
		})
	}
}

// pushNodeStatus repeats the running kubelet's last report to a server that
// has just come back in reach and has another. The kubelet would take 10 s to.
func (h *Hub) pushNodeStatus(ctx context.Context) error {
	h.mu.Lock()
	session, patch := h.session, h.nodeStatusPatch()
	h.mu.Unlock()
	if session == nil || patch == nil {
		return nil
	}
	client, err := restClient(session, "", "v1")
	if err != nil {
		return err
	}
	return client.Patch(types.StrategicMergePatchType).Resource("nodes").Name(h.Node).SubResource("status").Body(patch).Do(ctx).Error()
}

// nodeStatusPatch returns nil if the server knows the node's boot and
// addresses, and has not lost track of it.
func (h *Hub) nodeStatusPatch() []byte {
	stored, exists := h.nodes.objects[h.Node].(*corev1.Node)
	status := map[string]any{}
	if exists && h.addresses != nil {
		list := []any{map[string]string{"$patch": "replace"}}
		for _, address := range h.addresses {
			list = append(list, address)
		}
		status["addresses"] = list
	}
	if reported, ok := h.reportedNode.(*corev1.Node); ok && exists && h.catchingUp() && stored.UID == reported.UID {
		if conditions := lostConditions(stored, reported); len(conditions) > 0 {
			status["conditions"] = conditions
		}
		if stored.Status.NodeInfo.BootID != reported.Status.NodeInfo.BootID {
			status["nodeInfo"] = reported.Status.NodeInfo
		}
	}
	if len(status) == 0 {
		return nil
	}
	patch, _ := json.Marshal(map[string]any{"status": status}) // API types always marshal
	return patch
}

// lostConditions returns the reported conditions that the server set to Unknown.
func lostConditions(stored, reported *corev1.Node) (conditions []corev1.NodeCondition) {
	for _, c := range reported.Status.Conditions {
		if slices.ContainsFunc(stored.Status.Conditions, func(s corev1.NodeCondition) bool {
			return s.Type == c.Type && s.Reason == "NodeStatusUnknown" && s.Status != c.Status
		}) {
			c.LastHeartbeatTime, c.LastTransitionTime = metav1.Now(), metav1.Now()
			conditions = append(conditions, c)
		}
	}
	return conditions
}
