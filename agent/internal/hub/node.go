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

// noteNodeReport tells the kubelet's patches from others' by their heartbeat.
func (h *Hub) noteNodeReport(node object, patch []byte) {
	if bytes.Contains(patch, []byte(`"lastHeartbeatTime"`)) {
		h.reportedNode = node
	}
}

// pushNodeStatus repeats the running kubelet's last report to a server that
// has just come back in reach and has another. The kubelet would take 10 s to.
func (h *Hub) pushNodeStatus(ctx context.Context) error {
	h.mu.Lock()
	session, due := h.session, h.catchingUp()
	reported, hasReport := h.reportedNode.(*corev1.Node)
	stored, exists := h.nodes.objects[h.Node].(*corev1.Node)
	h.mu.Unlock()
	if !due || !hasReport || !exists || stored.UID != reported.UID {
		return nil
	}
	patch := statusPatch(stored, reported)
	if patch == nil {
		return nil
	}
	client, err := restClient(session, "", "v1")
	if err != nil {
		return err
	}
	return client.Patch(types.StrategicMergePatchType).Resource("nodes").Name(h.Node).SubResource("status").Body(patch).Do(ctx).Error()
}

// statusPatch returns nil if the server knows the node's boot, and has not
// lost track of it.
func statusPatch(stored, reported *corev1.Node) []byte {
	var conditions []corev1.NodeCondition
	for _, c := range reported.Status.Conditions {
		if slices.ContainsFunc(stored.Status.Conditions, func(s corev1.NodeCondition) bool {
			return s.Type == c.Type && s.Reason == "NodeStatusUnknown" && s.Status != c.Status
		}) {
			c.LastHeartbeatTime, c.LastTransitionTime = metav1.Now(), metav1.Now()
			conditions = append(conditions, c)
		}
	}
	status := map[string]any{"nodeInfo": reported.Status.NodeInfo}
	if len(conditions) > 0 {
		status["conditions"] = conditions
	} else if stored.Status.NodeInfo.BootID == reported.Status.NodeInfo.BootID {
		return nil
	}
	patch, _ := json.Marshal(map[string]any{"status": status}) // API types always marshal
	return patch
}
