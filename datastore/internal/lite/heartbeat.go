package lite

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// heartbeats are the objects that are written just to show that someone lives.
// Each function gives an object's encoding without what such a write changes.
var heartbeats = []struct {
	prefix   string
	timeless func(raw []byte) []byte
}{
	{"/registry/leases/", without(func(lease *coordinationv1.Lease) { lease.Spec.RenewTime = nil })},
	{"/registry/masterleases/", without(generation)},
	{"/registry/peerserverleases/", without(generation)},
	{"/registry/minions/", without(func(node *corev1.Node) {
		for i := range node.Status.Conditions {
			node.Status.Conditions[i].LastHeartbeatTime = metav1.Time{}
		}
	})},
}

// An API server counts the renewals of its address.
func generation(address *corev1.Endpoints) { address.Generation = 0 } //nolint:staticcheck // upstream stores it as this type

func timelessFor(key string) func([]byte) []byte {
	for _, kind := range heartbeats {
		if strings.HasPrefix(key, kind.prefix) {
			return kind.timeless
		}
	}
	return nil
}

func hasHeartbeat(key string) bool { return timelessFor(key) != nil }

// isHeartbeat is false for what it cannot read, such as an encrypted object.
func isHeartbeat(key string, before, next []byte) bool {
	a, b := unwrap(before), unwrap(next)
	if a == nil || b == nil || a.TypeMeta != b.TypeMeta {
		return false
	}
	timeless := timelessFor(key)
	was := timeless(a.Raw)
	return was != nil && bytes.Equal(was, timeless(b.Raw))
}

// unwrap opens the envelope in which Kubernetes stores protobuf.
func unwrap(value []byte) *runtime.Unknown {
	var envelope runtime.Unknown
	if rest, ok := bytes.CutPrefix(value, []byte("k8s\x00")); !ok || envelope.Unmarshal(rest) != nil {
		return nil
	}
	return &envelope
}

func without[T any, P interface {
	*T
	metav1.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
	Size() int
}](blank func(P)) func([]byte) []byte {
	return func(raw []byte) []byte {
		object := P(new(T))
		// If the size differs, there are fields that the comparison would miss.
		if object.Unmarshal(raw) != nil || object.Size() != len(raw) {
			return nil
		}
		blank(object)
		// The API server notes when each client last wrote, and sorts them by that.
		managers := object.GetManagedFields()
		for i := range managers {
			managers[i].Time = nil
		}
		slices.SortStableFunc(managers, func(a, b metav1.ManagedFieldsEntry) int {
			return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Subresource, b.Subresource))
		})
		encoded, _ := object.Marshal() // nil if it fails
		return encoded
	}
}
