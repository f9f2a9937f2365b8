// Package peers is what nodes do for each other: they share images, and when a
// server is out of reach, tell which of their pods are ready and lend their
// link. Both sides of every connection prove to be nodes of this cluster.
package peers

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"skerry/agent/internal/identity"
	"skerry/internal/certs"
	"skerry/internal/wire"
)

const (
	readyRoute = "/v1/ready"
	relayRoute = "/v1/relay"
)

// Peers is this node's side of it.
type Peers struct {
	Identity identity.Dir
	// Node returns a Node of the cluster, as far as this one knows.
	Node func(name string) (*corev1.Node, error)
}

// verify checks that a CA vouches for the other side of a connection.
func verify(state tls.ConnectionState, caFile string, usage x509.ExtKeyUsage) error {
	roots, err := cert.CertsFromFile(caFile)
	if err != nil {
		return err
	}
	leaf := state.PeerCertificates[0]
	// Nodes with no server cannot renew, so an expired certificate is judged as
	// on its last day. That its Node still exists stands in for the date.
	at := certs.Under(roots, time.Now())
	if at.After(leaf.NotAfter) {
		at = leaf.NotAfter
	}
	_, err = leaf.Verify(x509.VerifyOptions{Roots: certs.Pool(roots...), Intermediates: certs.Pool(state.PeerCertificates[1:]...), CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{usage}})
	return err
}

// addresses lists where a node may answer: at its own address, and inside the
// pod network, which firewalls must let through anyway.
func addresses(node *corev1.Node) (list []netip.AddrPort) {
	for _, ip := range wire.HostAddresses(node) {
		if ip.Is4() {
			list = append(list, netip.AddrPortFrom(ip, wire.PeerPort))
		}
	}
	if subnet, err := netip.ParsePrefix(node.Spec.PodCIDR); err == nil {
		list = append(list, netip.AddrPortFrom(subnet.Addr().Next(), wire.PeerPort))
	}
	return list
}
