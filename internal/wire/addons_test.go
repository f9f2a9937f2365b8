package wire

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestHostAddresses(t *testing.T) {
	name := corev1.NodeAddress{Type: corev1.NodeHostName, Address: "edge"}
	internal := corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "192.0.2.2"}
	external := corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "198.51.100.2"}
	for want, listed := range map[string][]corev1.NodeAddress{
		"[192.0.2.2]":    {external, internal, name},
		"[198.51.100.2]": {external, name},
		"[]":             {name},
	} {
		if got := fmt.Sprint(HostAddresses(&corev1.Node{Status: corev1.NodeStatus{Addresses: listed}})); got != want {
			t.Errorf("with %v, got %s, want %s", listed, got, want)
		}
	}
}
