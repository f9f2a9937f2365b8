package wire

import (
	"encoding/json"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// SystemNamespace holds what servers work out for nodes: documents, which are
// ConfigMaps that every node may read, and the keys of the ingress.
const SystemNamespace = "skerry-system"

// CustomDNS is the ConfigMap in kube-system with which users extend cluster DNS.
const CustomDNS = "coredns-custom"

const (
	// DocumentLabel gives a document's kind.
	DocumentLabel = "skerry.internal/document"
	// DocumentKey holds its JSON. A new format gets a new key.
	DocumentKey = "v1.json"
)

// The kinds of document.
const (
	// PodsDocument lists one node's pods as []Pod, while there is any NetworkPolicy.
	PodsDocument = "pods"
	// VolumesDocument lists the volumes that one node is to delete, as []Volume.
	VolumesDocument = "volumes"
	// IngressDocument is the routing table. There is one, while there is any route.
	IngressDocument = "ingress"
)

// DocumentName is the name of a kind's document about a node, or of its only one.
func DocumentName(kind, node string) string {
	if node == "" {
		return kind
	}
	return kind + "." + node
}

// ReadDocument decodes a document.
func ReadDocument[T any](document *corev1.ConfigMap) (content T, err error) {
	if err := json.Unmarshal([]byte(document.Data[DocumentKey]), &content); err != nil {
		return content, fmt.Errorf("%s/%s is damaged, or from a newer Skerry", SystemNamespace, document.Name)
	}
	return content, nil
}

// Pod is all that other nodes learn of a pod.
type Pod struct {
	Namespace string            `json:"namespace"`
	Labels    map[string]string `json:"labels,omitempty"`
	IPs       []netip.Addr      `json:"ips"`
	Ports     []NamedPort       `json:"ports,omitempty"`
}

// NamedPort is a container's port that has a name.
type NamedPort struct {
	Name     string          `json:"name"`
	Protocol corev1.Protocol `json:"protocol"`
	Port     int32           `json:"port"`
}

// OnPodNetwork reports whether a pod has, or will get, an address of its own.
func OnPodNetwork(pod *corev1.Pod) bool {
	return !pod.Spec.HostNetwork && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// TrimPod keeps what policies can select by.
func TrimPod(pod *corev1.Pod) Pod {
	trimmed := Pod{Namespace: pod.Namespace, Labels: pod.Labels}
	for _, address := range pod.Status.PodIPs {
		if ip, err := netip.ParseAddr(address.IP); err == nil {
			trimmed.IPs = append(trimmed.IPs, ip)
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for _, container := range containers {
			for _, port := range container.Ports {
				if port.Name != "" {
					trimmed.Ports = append(trimmed.Ports, NamedPort{port.Name, port.Protocol, port.ContainerPort})
				}
			}
		}
	}
	return trimmed
}

// Volume is a local-path volume.
type Volume struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

const (
	// VolumeLabel marks the PersistentVolumes whose folders Skerry makes and deletes.
	VolumeLabel = "skerry.internal/local-path"
	// DeletedVolumesAnnotation is where a Node names, with commas, the volumes
	// of its VolumesDocument that are gone.
	DeletedVolumesAnnotation = "skerry.internal/deleted-volumes"
	// BalancerAnnotation is where a Service names, with commas, the nodes that
	// answer for it. Unlike its status, it includes those that are out of reach.
	BalancerAnnotation = "skerry.internal/load-balancer-nodes"
)

// NodeAddresses lists a Node's addresses of one type.
func NodeAddresses(node *corev1.Node, kind corev1.NodeAddressType) (ips []netip.Addr) {
	for _, a := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(a.Address); err == nil && a.Type == kind {
			ips = append(ips, ip)
		}
	}
	return ips
}

// HostAddresses lists where other nodes reach a Node: at its internal addresses,
// or at its external ones if its cloud gives it no other.
func HostAddresses(node *corev1.Node) []netip.Addr {
	if ips := NodeAddresses(node, corev1.NodeInternalIP); len(ips) > 0 {
		return ips
	}
	return NodeAddresses(node, corev1.NodeExternalIP)
}
