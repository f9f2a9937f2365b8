// Package config turns flags, config files and environment variables into
// validated settings.
package config

import (
	"io/fs"
	"net/netip"

	"skerry/internal/paths"
)

// Settings is everything that a user chose. It is read-only once loaded, and
// travels to the control process as JSON.
type Settings struct {
	DataDir   paths.Data
	Debug     bool
	Verbosity int    // upstream's -v; above zero it implies Debug
	LogFile   string // empty for standard error only

	Join    Join
	Node    Node
	Cluster Cluster
	Server  Server

	Datastore Datastore
	Snapshots Snapshots
}

// Join says how a node enters its cluster.
type Join struct {
	Server string // host:port
	// Token is also, on a server, the server token. It includes TokenFile's.
	Token     string
	TokenFile string
}

// Node configures the node role, on servers and agents alike.
type Node struct {
	Name        string // lower case; by default the one it had, or else the host's
	Labels      []string
	Taints      []string
	IPs         []netip.Addr // at most one per family; empty to detect
	ExternalIPs []netip.Addr
	Interface   string // flannel-iface
	BindAddress netip.Addr
	ResolvConf  string // empty to detect

	OfflineGrace       Grace // on a server, the default for every node
	DisableSecretCache bool

	KubeletArgs   []string // key=value, with no leading dashes
	KubeProxyArgs []string

	Registries                     string // the path of registries.yaml
	DisableDefaultRegistryEndpoint bool
	Snapshotter                    string // overlayfs or native
	RuntimeEndpoint                string // an external CRI socket; empty for the embedded containerd
	ImageEndpoint                  string
	PauseImage                     string // empty for the built-in one
	DefaultRuntime                 string // empty for runc
	ShimPerPod                     bool
	NonrootDevices                 bool
	CredentialProviderBinDir       string
	CredentialProviderConfig       string
	ProtectKernelDefaults          bool
	EnablePprof                    bool
}

// Cluster is what a server decides for every node. Its JSON is part of the
// protocol between them.
type Cluster struct {
	PodCIDRs     []netip.Prefix `json:"podCIDRs"`     // IPv4, then IPv6 if dual-stack
	ServiceCIDRs []netip.Prefix `json:"serviceCIDRs"` // the same families as PodCIDRs
	DNS          netip.Addr     `json:"dns"`
	Domain       string         `json:"domain"`

	FlannelBackend    string `json:"flannelBackend"` // vxlan, host-gw, wireguard-native or none
	FlannelIPv6Masq   bool   `json:"flannelIPv6Masq"`
	FlannelExternalIP bool   `json:"flannelExternalIP"`

	EmbeddedRegistry bool `json:"embeddedRegistry"` // nodes share images that took credentials, too

	DisableKubeProxy     bool     `json:"disableKubeProxy"`
	DisableNetworkPolicy bool     `json:"disableNetworkPolicy"`
	Disabled             []string `json:"disabled"` // add-ons, by the names that --disable takes
}

// Server configures the control role.
type Server struct {
	Port             uint16
	AdvertiseAddress netip.Addr // zero to follow the node's address
	AdvertisePort    uint16     // zero for Port
	TLSSANs          []string
	NodePortRange    string

	Kubeconfig      string
	KubeconfigMode  fs.FileMode
	KubeconfigGroup string

	APIServerArgs         []string // key=value, with no leading dashes
	ControllerManagerArgs []string
	SchedulerArgs         []string

	AgentToken     string // includes AgentTokenFile's
	AgentTokenFile string
	EgressMode     string // agent, pod, cluster or disabled

	LocalStoragePath string
	TrustedProxies   []netip.Prefix
	GatewayAPI       bool
	DisableHelm      bool

	EncryptSecrets     bool
	EncryptionProvider string // aescbc or secretbox
	AuditLog           bool

	DisableAgent             bool
	DisableControllerManager bool
	DisableScheduler         bool
}
