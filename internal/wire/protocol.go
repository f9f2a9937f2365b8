package wire

import (
	"crypto/sha256"
	"fmt"
	"net/netip"

	utilversion "k8s.io/apimachinery/pkg/util/version"

	"skerry/internal/config"
	"skerry/internal/health"
)

// The routes that a server adds to the API's port.
const (
	// CARoute serves the server CA's file to anyone: with ?pin=HASH, the one
	// that an older token pins.
	CARoute = "/cacerts"
	// JoinRoute takes a NodeRequest and answers with NodeCredentials. The
	// caller shows a token, or the key with which it joined before.
	JoinRoute = "/skerry/v1/join"
	// ClusterRoute answers a node with ClusterInfo.
	ClusterRoute = "/skerry/v1/cluster"
	// TunnelRoute upgrades a node's connection to a tunnel.
	TunnelRoute = "/skerry/v1/tunnel"
	// ServerRoute tells a holder of the server token how to join as ?name=NAME.
	ServerRoute = "/skerry/v1/server"
	// ForwardRoute upgrades another server's connection to a tunnel into that of ?node=.
	ForwardRoute = "/skerry/v1/forward"
	// DepotRoute answers nodes and servers with the catalog of the server's depot.
	DepotRoute = "/skerry/v1/depot"
	// BlobRoute, followed by a digest, serves them a blob of it, in ranges too.
	BlobRoute = DepotRoute + "/blobs/"
	// UpgradeRoute takes an agent's report, and answers once it is its turn to upgrade.
	UpgradeRoute = "/skerry/v1/upgrade"
)

// Both sides name the protocol that they speak, and a node its Kubernetes version.
const (
	Protocol         = "1"
	ProtocolHeader   = "Skerry-Protocol"
	KubernetesHeader = "Skerry-Kubernetes"
)

// MaxMessageBytes bounds every request and answer on these routes.
const MaxMessageBytes = 256 << 10

// ServerName is in every server's certificate. Nodes check for it rather than
// for the address that they dialled, which NAT or DHCP may have changed.
const ServerName = "kubernetes.default.svc"

// ClusterInfo is what a node needs to know of its cluster.
type ClusterInfo struct {
	Settings  config.Cluster `json:"settings"`
	GossipKey []byte         `json:"gossipKey"`
	// Servers are host:port addresses.
	Servers []string `json:"servers"`
	// Trust is the Digest of the CAs that the node should have.
	Trust string `json:"trust"`
	// Kubernetes is the server's version.
	Kubernetes string `json:"kubernetes,omitempty"`
	// TrustedKeys, in PEM, may sign the bundles and releases that nodes accept.
	TrustedKeys []string `json:"trustedKeys,omitempty"`
	// Lineage is new each time that the cluster is restored from a snapshot.
	Lineage string `json:"lineage,omitempty"`
	// Epoch is new at each start of the control process. Before it the datastore
	// may have been restored, so resource versions from another epoch mean nothing.
	Epoch string `json:"epoch,omitempty"`
}

// Reason is why a server refused a node.
type Reason string

// The reasons for a refusal.
const (
	BadToken     Reason = "BadToken"
	NameTaken    Reason = "NameTaken"
	Incompatible Reason = "Incompatible"
	Revoked      Reason = "Revoked"
	BadRequest   Reason = "BadRequest"
	// Busy is the one refusal that waiting cures.
	Busy Reason = "Busy"
)

// Refusal is the body of every error on these routes.
type Refusal struct {
	Reason Reason `json:"reason"`
	Cause  string `json:"cause"`
	Fix    string `json:"fix"`
	// Lineage, beside Revoked, lets a node tell a restore from its deletion.
	Lineage string `json:"lineage,omitempty"`
}

// Refusef returns a Refusal.
func Refusef(reason Reason, fix, format string, args ...any) *Refusal {
	return &Refusal{Reason: reason, Cause: fmt.Sprintf(format, args...), Fix: fix}
}

func (r *Refusal) Error() string { return r.Unwrap().Error() }

// Unwrap presents the refusal as a health.Problem.
func (r *Refusal) Unwrap() error { return health.Problemf(r.Fix, "%s", r.Cause) }

// CheckVersions applies Kubernetes' rule: a node may be up to three minor
// versions older than its server, and never newer.
func CheckVersions(server, node string) error {
	s, errS := utilversion.ParseGeneric(server)
	n, errN := utilversion.ParseGeneric(node)
	switch {
	case errS != nil || errN != nil || s.Major() != n.Major():
		return Refusef(Incompatible, "run the same release on both", "the node's version, %.40q, is incompatible with the server's, %s", node, server)
	case n.Minor() > s.Minor():
		return Refusef(Incompatible, "upgrade the server first", "the node's version, Kubernetes %s, is incompatible: it is newer than the server's %s", n, s)
	case n.Minor()+3 < s.Minor():
		return Refusef(Incompatible, "upgrade the node", "the node's version, Kubernetes %s, is incompatible: it is too far behind the server's %s", n, s)
	}
	return nil
}

// tunnelPrefix starts a unique local IPv6 range that no interface has.
const tunnelPrefix = "\xfdskerr"

// TunnelAddress is how the API server calls a node. Nodes behind different
// NATs often share an address, and the API server pools connections by address.
func TunnelAddress(node string) netip.Addr {
	sum := sha256.Sum256([]byte(node))
	return netip.AddrFrom16([16]byte(append([]byte(tunnelPrefix), sum[:]...)))
}

// TunnelRange holds every TunnelAddress.
func TunnelRange() netip.Prefix {
	return netip.PrefixFrom(TunnelAddress(""), 8*len(tunnelPrefix)).Masked()
}

// IsTunnelAddress reports whether ip is in TunnelRange.
func IsTunnelAddress(ip netip.Addr) bool { return TunnelRange().Contains(ip.WithZone("")) }
