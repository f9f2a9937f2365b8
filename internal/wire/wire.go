// Package wire is what servers and nodes agree on. It lets neither import the other.
package wire

import (
	"context"
	"net/netip"
)

// Every node answers DNS at this address of its own, the one endpoint of the
// kube-dns Service. It is from a range reserved for documentation, because an
// endpoint can be neither loopback nor link-local. The port is not 53, which
// a host's own resolver often holds on all addresses.
const (
	DNSAddress = "203.0.113.53"
	DNSPort    = 10053
)

// PeerPort is the TCP port on which nodes serve each other.
const PeerPort = 7947

// The TCP ports on which servers reach each other's embedded etcd.
const (
	EtcdClientPort = 2379
	EtcdPeerPort   = 2380
)

// AddressesSetAnnotation marks a Node that has set its own addresses, and so
// need not wait for a cloud provider.
const AddressesSetAnnotation = "skerry.internal/addresses-set"

// NodeGroup is the group of every node's identity.
const NodeGroup = "system:nodes"

// NodeUser is a node's user name.
func NodeUser(node string) string { return "system:node:" + node }

// NodeRequest asks for a node's certificates.
type NodeRequest struct {
	Name string       `json:"name"`
	IPs  []netip.Addr `json:"ips"`
	// The requests are in DER. Only their keys are used.
	ClientCSR  []byte `json:"clientCSR"`
	ServingCSR []byte `json:"servingCSR"`
}

// Hosts are the names in the node's serving certificate.
func (r NodeRequest) Hosts() []string {
	hosts := []string{r.Name, TunnelAddress(r.Name).String()}
	for _, ip := range r.IPs {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// NodeCredentials are a node's certificates and the CAs that it trusts, in PEM.
type NodeCredentials struct {
	ServerCA    string `json:"serverCA"`
	ClientCA    string `json:"clientCA"`
	NodeCA      string `json:"nodeCA"`
	ClientCert  string `json:"clientCert"`
	ServingCert string `json:"servingCert"`
	Trust       Trust  `json:"trust"`
}

// Trust names the state of a cluster's CAs.
type Trust struct {
	// Digest changes when they do.
	Digest string `json:"digest"`
	// Pins are the hashes by which the cluster's tokens, old or new, pin it.
	Pins []string `json:"pins"`
}

// Issuer signs a node's certificates.
type Issuer func(context.Context, NodeRequest) (*NodeCredentials, error)
