// Package paths names every file and folder that Skerry keeps on a host.
package paths

import "path/filepath"

// Settings and credentials that people read or write.
const (
	ConfigFile     = "/etc/skerry/config.yaml"
	Kubeconfig     = "/etc/skerry/kubeconfig"
	RegistriesFile = "/etc/skerry/registries.yaml"
	TrustedKeys    = "/etc/skerry/trusted-keys.d"
)

// State that must not outlive a boot.
const (
	Run              = "/run/skerry"
	RunServer        = Run + "/server"
	RunLock          = Run + "/lock"
	RunSettings      = Run + "/settings.json"
	NodeKubeconfig   = Run + "/agent/node.kubeconfig"
	LocalKubeconfig  = Run + "/agent/local.kubeconfig"
	NodeSocket       = Run + "/node.sock"
	ControlSocket    = Run + "/control.sock"
	DatastoreSocket  = RunServer + "/datastore.sock"
	ContainerdState  = Run + "/containerd"
	ContainerdSocket = ContainerdState + "/containerd.sock"
	CNIConfig        = Run + "/cni/net.d"
	CNIState         = Run + "/cni/state"
)

// Kubelet is upstream's default, which CSI drivers and device plugins expect.
const Kubelet = "/var/lib/kubelet"

// FlexVolumes is where the kubelet and the controllers look for FlexVolume drivers.
const FlexVolumes = Kubelet + "/volumeplugins"

// Data is the root of a data directory.
type Data string

// DefaultData is the data directory unless --data-dir names another.
const DefaultData Data = "/var/lib/skerry"

// Join returns a path inside the data directory.
func (d Data) Join(elem ...string) string {
	return filepath.Join(append([]string{string(d)}, elem...)...)
}

// Payload holds the unpacked helper programs, one folder per content hash.
func (d Data) Payload() string { return d.Join("payload") }

// Depot holds what bundles and upgrades brought.
func (d Data) Depot() string { return d.Join("depot") }

// Reserve holds disk space back.
func (d Data) Reserve() string { return d.Join("reserve") }

// Server holds the control role's own state.
func (d Data) Server() string { return d.Join("server") }

// ServerTLS holds the cluster's CAs and the control plane's certificates.
func (d Data) ServerTLS() string { return d.Join("server", "tls") }

// DB holds the datastore.
func (d Data) DB() string { return d.Join("server", "db") }

// Agent holds the node's own state.
func (d Data) Agent() string { return d.Join("agent") }

// Membership is what the node remembers of its cluster.
func (d Data) Membership() string { return d.Join("agent", "membership.json") }

// AgentTLS holds the node's keys and certificates.
func (d Data) AgentTLS() string { return d.Join("agent", "tls") }

// Images is where people drop image archives.
func (d Data) Images() string { return d.Join("agent", "images") }

// Containerd holds images and container file systems.
func (d Data) Containerd() string { return d.Join("agent", "containerd") }
