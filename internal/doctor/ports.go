package doctor

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/internal/config"
	"skerry/internal/gossip"
	"skerry/internal/wire"
)

// port is an address that a component listens on.
type port struct {
	network string     // tcp or udp
	addr    netip.Addr // zero for every address
	number  uint16
	user    string
	move    string   // the setting that avoids this port
	links   []string // our links for which the kernel itself holds the port
}

func (p port) String() string { return fmt.Sprintf("%d/%s", p.number, p.network) }

func neededPorts(s *config.Settings, role config.Role) []port {
	var ports []port
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	// add takes the default port, unless an argument for the component moves it.
	add := func(user string, addr netip.Addr, number uint16, flag string, args []string, key, example string) {
		p := port{network: "tcp", addr: addr, number: number, user: user, move: fmt.Sprintf("--%s=%s=%s", flag, key, example)}
		for _, arg := range args {
			if value, ok := strings.CutPrefix(arg, key+"="); ok {
				p.addr, p.number = parseListenAddress(value, addr, number)
			}
		}
		if p.number != 0 {
			ports = append(ports, p)
		}
	}
	if role == config.RoleServer {
		ports = append(ports, port{network: "tcp", addr: s.Node.BindAddress, number: s.Server.Port, user: "the API server", move: "--https-listen-port=PORT"})
		if usesRaft(s, role) {
			for _, number := range []uint16{wire.EtcdClientPort, wire.EtcdPeerPort} {
				ports = append(ports, port{network: "tcp", addr: s.Node.BindAddress, number: number, user: "etcd", move: "--bind-address=IP"})
			}
		}
		if !s.Server.DisableControllerManager {
			add("the controller manager", loopback, 10257, "kube-controller-manager-arg", s.Server.ControllerManagerArgs, "secure-port", "PORT")
		}
		if !s.Server.DisableScheduler {
			add("the scheduler", loopback, 10259, "kube-scheduler-arg", s.Server.SchedulerArgs, "secure-port", "PORT")
		}
	}
	if s.Server.DisableAgent {
		return ports
	}
	add("the kubelet", s.Node.BindAddress, 10250, "kubelet-arg", s.Node.KubeletArgs, "port", "PORT")
	add("the kubelet's health check", loopback, 0, "kubelet-arg", s.Node.KubeletArgs, "healthz-port", "PORT")
	if s.Cluster.Enabled("coredns") {
		for _, network := range []string{"udp", "tcp"} {
			ports = append(ports, port{network: network, number: wire.DNSPort, user: "cluster DNS", move: "--disable=coredns"})
		}
	}
	if !s.Cluster.DisableKubeProxy {
		add("kube-proxy's health check", loopback, 10256, "kube-proxy-arg", s.Node.KubeProxyArgs, "healthz-bind-address", "127.0.0.1:PORT")
		add("kube-proxy's metrics", loopback, 0, "kube-proxy-arg", s.Node.KubeProxyArgs, "metrics-bind-address", "127.0.0.1:PORT")
	}
	for _, cidr := range s.Cluster.PodCIDRs {
		if p, ok := overlayPort(s.Cluster.FlannelBackend, cidr); ok && !slices.ContainsFunc(ports, func(q port) bool { return q.user == p.user && q.number == p.number }) {
			ports = append(ports, p)
		}
	}
	return ports
}

func usesRaft(s *config.Settings, role config.Role) bool {
	_, err := os.Stat(filepath.Join(s.DataDir.DB(), "etcd"))
	return role == config.RoleServer && s.Datastore.Endpoint == "" && (s.Datastore.ClusterInit || s.Join.Server != "" || err == nil)
}

// overlayPort is where a backend receives the traffic of a pod range, if on a port.
func overlayPort(backend string, pods netip.Prefix) (port, bool) {
	p := port{network: "udp", user: "the pod network", move: "--flannel-backend=host-gw"}
	switch {
	case backend == "vxlan":
		p.number, p.links = 8472, []string{"flannel.1", "flannel-v6.1"}
	case backend == "wireguard-native" && pods.Addr().Is4():
		p.number, p.links = 51820, []string{"flannel-wg"}
	case backend == "wireguard-native":
		p.number, p.links = 51821, []string{"flannel-wg-v6"}
	}
	return p, p.number != 0
}

// hasPeers reports whether other nodes are known to exist. A server gossips
// only once it has an agent.
func hasPeers(root fs.FS, role config.Role) bool {
	p := port{network: "tcp", number: gossip.Port}
	return role == config.RoleAgent || errors.Is(p.try(), unix.EADDRINUSE) && findHolder(root, p).skerry
}

// parseListenAddress reads ADDRESS:PORT, ADDRESS or PORT over the defaults.
// Anything else gives port zero, and is left for the component to judge.
func parseListenAddress(value string, addr netip.Addr, number uint16) (netip.Addr, uint16) {
	if both, err := netip.ParseAddrPort(value); err == nil {
		return both.Addr(), both.Port()
	}
	if only, err := netip.ParseAddr(value); err == nil {
		return only, number
	}
	if only, err := strconv.ParseUint(value, 10, 16); err == nil {
		return addr, uint16(only)
	}
	return addr, 0
}

func checkPorts(root fs.FS, ports []port) []Check {
	var findings []Check
	var free, ours []port
	for i, p := range ports {
		if j := slices.IndexFunc(ports[:i], p.collides); j >= 0 {
			findings = append(findings, failed(fmt.Sprintf("port %s is set for both %s and %s", p, ports[j].user, p.user), "use "+ports[j].move)...)
			continue
		}
		switch err := p.try(); {
		case err == nil:
			free = append(free, p)
		case errors.Is(err, unix.EADDRINUSE):
			holder := findHolder(root, p)
			if holder.skerry || holder.pid == "" && slices.ContainsFunc(p.links, linkExists) {
				ours = append(ours, p)
			} else {
				findings = append(findings, busy(p, holder))
			}
		default:
			// The address may belong to a link that is still coming up.
			findings = append(findings, warned(fmt.Sprintf("%s cannot listen yet: %v", p.user, err), "check --bind-address and the port")...)
		}
	}
	var details []string
	if len(free) > 0 {
		details = append(details, "free: "+join(free))
	}
	if len(ours) > 0 {
		details = append(details, "held by Skerry: "+join(ours))
	}
	return orPassed(findings, strings.Join(details, "; "))
}

func (p port) everywhere() bool { return !p.addr.IsValid() || p.addr.IsUnspecified() }

func (p port) collides(other port) bool {
	return p.network == other.network && p.number == other.number && (p.addr == other.addr || p.everywhere() || other.everywhere())
}

// try listens on the port for an instant. That is exact, and much faster than
// reading the kernel's socket tables.
func (p port) try() error {
	address := fmt.Sprintf(":%d", p.number)
	if p.addr.IsValid() {
		address = netip.AddrPortFrom(p.addr, p.number).String()
	}
	var socket io.Closer
	var err error
	if p.network == "udp" {
		socket, err = net.ListenPacket(p.network, address)
	} else {
		socket, err = net.Listen(p.network, address)
	}
	if err != nil {
		return err
	}
	return socket.Close()
}

func linkExists(name string) bool {
	_, err := net.InterfaceByName(name)
	return err == nil
}

func busy(p port, h holder) Check {
	by := "the kernel or a process that is not visible from here"
	if h.pid != "" {
		by = fmt.Sprintf("%q (PID %s)", h.name, h.pid)
	}
	return Check{State: Failed, Detail: fmt.Sprintf("port %s, for %s, is held by %s", p, p.user, by), Fix: "stop what holds it, or use " + p.move}
}
