package config

import (
	"slices"

	"skerry/internal/paths"
)

// Role says which settings a command takes.
type Role int

// A server takes all of an agent's settings too.
const (
	RoleServer Role = iota
	RoleAgent
)

// setting is the one definition behind a flag, a config key, its variables
// and its row in the reference.
type setting struct {
	name   string
	short  string
	k3s    string // k3s's variable, without the K3S_
	def    string // parsed like a user's value
	help   string
	into   target
	secret bool // keeps the value out of messages

	serverOnly bool
	lack       *lack // set for a k3s setting that Skerry does not have
}

func (d setting) appliesTo(role Role) bool { return role == RoleServer || !d.serverOnly }

// definitions lists every setting, each bound to its field of s.
func definitions(s *Settings) []setting {
	server := slices.Concat(serverSettings(&s.Server), clusterSettings(&s.Cluster),
		datastoreSettings(&s.Datastore), snapshotSettings(&s.Snapshots), lackedServerSettings())
	for i := range server {
		server[i].serverOnly = true
	}
	return slices.Concat(processSettings(s), joinSettings(&s.Join), nodeSettings(&s.Node), lackedNodeSettings(), server)
}

func processSettings(s *Settings) []setting {
	return []setting{
		{name: "data-dir", short: "d", k3s: "DATA_DIR", def: string(paths.DefaultData), into: one(&s.DataDir, "path", parseDataDir),
			help: "Folder for the datastore, certificates and images"},
		{name: "debug", k3s: "DEBUG", into: boolean(&s.Debug),
			help: "Log the output of Kubernetes and containerd too"},
		{name: "v", short: "v", into: one(&s.Verbosity, "level", parseVerbosity),
			help: "Kubernetes log level; above 0 it implies debug"},
		{name: "log", short: "l", into: one(&s.LogFile, "path", parsePath),
			help: "File to append the log to, besides standard error"},
	}
}

func joinSettings(j *Join) []setting {
	return []setting{
		{name: "server", short: "s", k3s: "URL", into: one(&j.Server, "url", parseServerURL), secret: true,
			help: "Server to join, as https://HOST:6443"},
		{name: "token", short: "t", k3s: "TOKEN", into: one(&j.Token, "token", parseToken), secret: true,
			help: "Token with which to join; on a cluster's first start, the token to accept"},
		{name: "token-file", k3s: "TOKEN_FILE", into: one(&j.TokenFile, "path", parsePath),
			help: "File that holds the token"},
	}
}

func nodeSettings(n *Node) []setting {
	return []setting{
		{name: "node-name", k3s: "NODE_NAME", into: one(&n.Name, "name", parseNodeName),
			help: "Name of this node; by default the one it had, or at first the host's"},
		{name: "node-label", into: list(&n.Labels, "key=value", parseLabel),
			help: "Label that the node gets when it registers"},
		{name: "node-taint", into: list(&n.Taints, "key=value:effect", parseTaint),
			help: "Taint that the node gets when it registers"},
		{name: "node-ip", short: "i", into: list(&n.IPs, "ip", parseHostIP),
			help: "Address of this node, one per IP family; detected by default"},
		{name: "node-external-ip", into: list(&n.ExternalIPs, "ip", parseHostIP),
			help: "Address at which this node is reached from outside"},
		{name: "flannel-iface", into: one(&n.Interface, "name", parseInterface),
			help: "Network interface for traffic between nodes"},
		{name: "bind-address", def: "0.0.0.0", into: one(&n.BindAddress, "ip", parseIP),
			help: "Address on which the API and the kubelet listen"},
		{name: "resolv-conf", k3s: "RESOLV_CONF", into: one(&n.ResolvConf, "path", parsePath),
			help: "File that names the upstream DNS servers for pods; detected by default"},
		{name: "offline-grace", into: one(&n.OfflineGrace, "time", ParseGrace),
			help: "How long pods stay on this node while it is out of reach, or forever; on a server, every node's default"},
		{name: "disable-secret-cache", into: boolean(&n.DisableSecretCache),
			help: "Keep Secrets out of the cache on disk; pods that use them then wait for a server after a reboot"},
		{name: "kubelet-arg", into: arguments(&n.KubeletArgs), secret: true,
			help: "Extra flag for the kubelet"},
		{name: "kube-proxy-arg", into: arguments(&n.KubeProxyArgs), secret: true,
			help: "Extra flag for kube-proxy"},
		{name: "private-registry", def: paths.RegistriesFile, into: one(&n.Registries, "path", parsePath),
			help: "File of registry mirrors and credentials"},
		{name: "disable-default-registry-endpoint", into: boolean(&n.DisableDefaultRegistryEndpoint),
			help: "Never fall back from a registry's mirrors to the registry itself"},
		{name: "snapshotter", def: "overlayfs", into: one(&n.Snapshotter, "name", choice("overlayfs", "native")),
			help: "How containerd stores layers: overlayfs or native"},
		{name: "container-runtime-endpoint", into: one(&n.RuntimeEndpoint, "socket", parseEndpoint),
			help: "CRI socket to use in place of the built-in containerd"},
		{name: "image-service-endpoint", into: one(&n.ImageEndpoint, "socket", parseEndpoint),
			help: "CRI image socket, if it differs from the runtime's"},
		{name: "pause-image", into: one(&n.PauseImage, "image", parseImage),
			help: "Image for pod sandboxes, in place of the built-in one"},
		{name: "default-runtime", into: one(&n.DefaultRuntime, "name", parseDNSName),
			help: "Runtime for pods that name no RuntimeClass; runc by default"},
		{name: "shim-per-pod", into: boolean(&n.ShimPerPod),
			help: "Run one containerd shim for each pod, which takes more memory"},
		{name: "nonroot-devices", into: boolean(&n.NonrootDevices),
			help: "Give a container's devices to the user and group in its security context"},
		{name: "image-credential-provider-bin-dir", into: one(&n.CredentialProviderBinDir, "path", parsePath),
			help: "Folder of the kubelet's image credential plugins"},
		{name: "image-credential-provider-config", into: one(&n.CredentialProviderConfig, "path", parsePath),
			help: "Config file for the kubelet's image credential plugins"},
		{name: "protect-kernel-defaults", into: boolean(&n.ProtectKernelDefaults),
			help: "Make the kubelet fail on kernel settings that it would otherwise change"},
		{name: "enable-pprof", into: boolean(&n.EnablePprof),
			help: "Sample the heap, and serve Go profiles on the components' authenticated ports"},
	}
}

func serverSettings(s *Server) []setting {
	return []setting{
		{name: "https-listen-port", def: "6443", into: one(&s.Port, "port", parseListenPort),
			help: "Port of the Kubernetes API"},
		{name: "advertise-address", into: one(&s.AdvertiseAddress, "ip", parseAdvertiseAddress),
			help: "IPv4 address at which the cluster reaches the API; by default the node's external one, else its own"},
		{name: "advertise-port", into: one(&s.AdvertisePort, "port", parseOptionalPort),
			help: "Port at which the cluster reaches the API; https-listen-port by default"},
		{name: "tls-san", into: list(&s.TLSSANs, "name", parseSAN),
			help: "Extra host name or address for the API's certificate"},
		{name: "service-node-port-range", def: "30000-32767", into: one(&s.NodePortRange, "range", parsePortRange),
			help: "Ports for NodePort Services"},
		{name: "write-kubeconfig", short: "o", k3s: "KUBECONFIG_OUTPUT", def: paths.Kubeconfig, into: one(&s.Kubeconfig, "path", parsePath),
			help: "Where to write the admin kubeconfig"},
		{name: "write-kubeconfig-mode", k3s: "KUBECONFIG_MODE", def: "0600", into: one(&s.KubeconfigMode, "mode", parseMode),
			help: "Permissions of the admin kubeconfig, always in octal"},
		{name: "write-kubeconfig-group", k3s: "KUBECONFIG_GROUP", into: one(&s.KubeconfigGroup, "group", parseText),
			help: "Group that owns the admin kubeconfig"},
		{name: "kube-apiserver-arg", into: arguments(&s.APIServerArgs), secret: true,
			help: "Extra flag for the API server"},
		{name: "kube-controller-manager-arg", into: arguments(&s.ControllerManagerArgs), secret: true,
			help: "Extra flag for the controller manager"},
		{name: "kube-scheduler-arg", into: arguments(&s.SchedulerArgs), secret: true,
			help: "Extra flag for the scheduler"},
		{name: "agent-token", k3s: "AGENT_TOKEN", into: one(&s.AgentToken, "token", parseToken), secret: true,
			help: "A second token, which joins only agents"},
		{name: "agent-token-file", k3s: "AGENT_TOKEN_FILE", into: one(&s.AgentTokenFile, "path", parsePath),
			help: "File that holds the agent token"},
		{name: "egress-selector-mode", def: "agent", into: one(&s.EgressMode, "mode", choice("agent", "pod", "cluster", "disabled")),
			help: "disabled has the API server call nodes and pods directly; agent, pod and cluster all use the tunnels"},
		{name: "secrets-encryption", def: "true", into: boolean(&s.EncryptSecrets),
			help: "Encrypt Secrets in the datastore"},
		{name: "secrets-encryption-provider", def: "aescbc", into: one(&s.EncryptionProvider, "name", choice("aescbc", "secretbox")),
			help: "Cipher for Secrets: aescbc or secretbox"},
		{name: "audit-log", into: boolean(&s.AuditLog),
			help: "Record API requests in server/logs/audit.log"},
		{name: "default-local-storage-path", into: one(&s.LocalStoragePath, "path", parsePath),
			help: "Folder for local-path volumes on every node; storage in this server's data directory by default"},
		{name: "ingress-trusted-proxies", into: list(&s.TrustedProxies, "cidr", parseSource),
			help: "Address or range of proxies whose forwarded headers the ingress believes"},
		{name: "gateway-api", into: boolean(&s.GatewayAPI),
			help: "Install the Gateway API's CRDs"},
		{name: "disable-helm-controller", into: boolean(&s.DisableHelm),
			help: "Do not install HelmCharts"},
		{name: "disable-agent", into: boolean(&s.DisableAgent),
			help: "Run no node on this server"},
		{name: "disable-controller-manager", into: boolean(&s.DisableControllerManager),
			help: "Do not run the controller manager"},
		{name: "disable-scheduler", into: boolean(&s.DisableScheduler),
			help: "Do not run the scheduler"},
	}
}

func clusterSettings(c *Cluster) []setting {
	return []setting{
		{name: "cluster-cidr", def: "10.42.0.0/16", into: list(&c.PodCIDRs, "cidr", parsePodCIDR),
			help: "Addresses for pods: an IPv4 range, and an IPv6 one for dual-stack"},
		{name: "service-cidr", def: "10.43.0.0/16", into: list(&c.ServiceCIDRs, "cidr", parseServiceCIDR),
			help: "Addresses for Services, in the same IP families as cluster-cidr"},
		{name: "cluster-dns", into: ipv4OfList(&c.DNS),
			help: "IPv4 address of cluster DNS; the tenth in service-cidr by default"},
		{name: "cluster-domain", def: "cluster.local", into: one(&c.Domain, "domain", parseDNSName),
			help: "DNS suffix of Services"},
		{name: "flannel-backend", def: "vxlan", into: one(&c.FlannelBackend, "name", choice("vxlan", "host-gw", "wireguard-native", "none")),
			help: "Pod network: vxlan, host-gw, wireguard-native, or none to bring your own"},
		{name: "flannel-ipv6-masq", into: boolean(&c.FlannelIPv6Masq),
			help: "Masquerade IPv6 traffic that leaves the pod network"},
		{name: "flannel-external-ip", into: boolean(&c.FlannelExternalIP),
			help: "Send pod traffic to the nodes' external addresses"},
		{name: "embedded-registry", into: boolean(&c.EmbeddedRegistry),
			help: "Let nodes also share the images that they pulled with credentials"},
		{name: "disable-kube-proxy", into: boolean(&c.DisableKubeProxy),
			help: "Do not run kube-proxy"},
		{name: "disable-network-policy", into: boolean(&c.DisableNetworkPolicy),
			help: "Do not enforce NetworkPolicies"},
		{name: "disable", into: list(&c.Disabled, "add-on", parseLower),
			help: "Manifest or add-on to leave out: " + addonNames},
	}
}

// addonNames are the names that k3s gives its packaged add-ons.
const addonNames = "coredns, servicelb, traefik, local-storage, metrics-server, runtimes"

// Enabled reports whether an add-on, by the name that --disable takes, is on.
func (c Cluster) Enabled(addon string) bool { return !slices.Contains(c.Disabled, addon) }

// EnforcesPolicy leaves NetworkPolicies to a user's own CNI, whose addresses Skerry does not know.
func (c Cluster) EnforcesPolicy() bool { return !c.DisableNetworkPolicy && c.FlannelBackend != "none" }
