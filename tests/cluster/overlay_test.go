package cluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

// uplinkMTU is below Ethernet's, as on PPPoE, LTE and many clouds.
const uplinkMTU = 1400

// twoNodes is a server and the agent "edge", each with one replica of a
// Service, and a host on their LAN that is no node.
type twoNodes struct {
	*harness.Cluster
	edge    *harness.Agent
	outside *harness.Host
	// near runs on the server, and far on the agent.
	near, far *corev1.Pod
	service   *corev1.Service
}

// farHostPort leads to the pod on the agent.
const farHostPort = 8081

func newNarrowHosts(t *testing.T) (server, edge *harness.Host) {
	server = harness.NewHost(t)
	edge = server.LAN.NewHost(t, "edge")
	for _, h := range []*harness.Host{server, edge} {
		h.Run(t, "ip", "link", "set", "eth0", "mtu", strconv.Itoa(uplinkMTU))
	}
	return server, edge
}

func startTwoNodes(t *testing.T, server, edge *harness.Host, flags ...string) *twoNodes {
	n := &twoNodes{Cluster: harness.StartCluster(t, server, flags...), outside: server.LAN.NewHost(t, "outside")}
	n.outside.Start(t, "workload", "serve")
	n.edge = n.AddAgent(t, edge)
	n.service = n.newService(t, "web", `"type": "NodePort"`)
	near, far := harness.PodOn("server", "near", "serve"), harness.PodOn("edge", "far", "serve")
	far.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: farHostPort}}
	for _, pod := range []*corev1.Pod{near, far} {
		pod.Labels["replica-of"] = "web"
		n.CreatePod(t, pod)
	}
	n.near, n.far = n.WaitForPod(t, "near", "to be ready", harness.IsReady), n.WaitForPod(t, "far", "to be ready", harness.IsReady)
	return n
}

// newService makes a Service of both replicas, with more fields given as JSON.
func (n *twoNodes) newService(t *testing.T, name, fields string) *corev1.Service {
	t.Helper()
	n.Apply(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Service", "metadata": {"name": %q},
		"spec": {"selector": {"replica-of": "web"}, "ports": [{"port": 80, "targetPort": 8080}], %s}}`, name, fields))
	service, err := n.Client.CoreV1().Services(n.Namespace).Get(t.Context(), name, metav1.GetOptions{})
	harness.Must(t, err)
	return service
}

// A getter makes one HTTP request.
type getter func(url string) (string, error)

func (n *twoNodes) from(pod string) getter {
	return func(url string) (string, error) { return n.Exec(pod, "get", url) }
}

func httpURL(ip string, port int32) string {
	return "http://" + net.JoinHostPort(ip, strconv.Itoa(int(port)))
}

func expectBothReplicas(t *testing.T, call getter, url string) {
	t.Helper()
	answered := map[string]bool{}
	harness.Eventually(t, "both replicas to answer at "+url, func() error {
		for !answered["near"] || !answered["far"] {
			reply, err := harness.ParseReply(call(url))
			if err != nil {
				return err
			}
			if answered[reply.Hostname] {
				return fmt.Errorf("only %s answers", reply.Hostname)
			}
			answered[reply.Hostname] = true
		}
		return nil
	})
}

// expectPodToPod calls each way, on the pods' first or second addresses.
func (n *twoNodes) expectPodToPod(t *testing.T, family int) {
	t.Helper()
	for from, to := range map[*corev1.Pod]*corev1.Pod{n.near: n.far, n.far: n.near} {
		reply := n.CallFromPod(t, from.Name, httpURL(to.Status.PodIPs[family].IP, 8080))
		if want := from.Status.PodIPs[family].IP; reply.Hostname != to.Name || reply.Client != want {
			t.Errorf("%s saw %s, want %s to see %s", reply.Hostname, reply.Client, to.Name, want)
		}
	}
}

func (n *twoNodes) expectLargeTransfers(t *testing.T, family int) {
	t.Helper()
	const size = 32 << 20
	sum := sha256.New()
	_, err := io.CopyN(sum, rand.NewChaCha8([32]byte{}), size)
	harness.Must(t, err)
	for from, to := range map[*corev1.Pod]*corev1.Pod{n.near: n.far, n.far: n.near} {
		out, err := n.Exec(from.Name, "download", fmt.Sprintf("%s/bytes/%d", httpURL(to.Status.PodIPs[family].IP, 8080), size))
		harness.Must(t, err)
		expectText(t, out, fmt.Sprintf("%d %x", size, sum.Sum(nil)))
	}
}

// expectPath checks by which link the nodes reach each other's pods, and the pods' MTU.
func (n *twoNodes) expectPath(t *testing.T, family int, link string, overhead int) {
	t.Helper()
	for h, pod := range map[*harness.Host]*corev1.Pod{n.Host: n.far, n.edge.Host: n.near} {
		expectText(t, h.Run(t, "ip", "route", "get", pod.Status.PodIPs[family].IP), " dev "+link+" ")
		mtu, err := n.Exec(pod.Name, "cat", "/sys/class/net/eth0/mtu")
		harness.Must(t, err)
		if want := fmt.Sprintln(uplinkMTU - overhead); mtu != want {
			t.Errorf("pod %s has the MTU %q, want %q", pod.Name, mtu, want)
		}
	}
}

func (n *twoNodes) checkBackend(t *testing.T, link string, overhead int) {
	t.Run("pod to pod", func(t *testing.T) {
		n.expectPodToPod(t, 0)
		n.expectPath(t, 0, link, overhead)
		n.expectLargeTransfers(t, 0)
	})
	t.Run("ClusterIP", func(t *testing.T) {
		for _, call := range []getter{n.Get, n.edge.Get, n.from("far")} {
			expectBothReplicas(t, call, httpURL(n.service.Spec.ClusterIP, 80))
		}
	})
	t.Run("NodePort", func(t *testing.T) {
		for _, ip := range []string{n.IP, n.edge.IP} {
			expectBothReplicas(t, n.outside.Get, httpURL(ip, n.service.Spec.Ports[0].NodePort))
		}
	})
}

func TestOverlayVXLAN(t *testing.T) {
	t.Parallel()
	server, edge := newNarrowHosts(t)
	n := startTwoNodes(t, server, edge)
	n.checkBackend(t, "flannel.1", 50)

	t.Run("DNS", func(t *testing.T) {
		n.newService(t, "replicas", `"clusterIP": "None"`)
		expectInPod(t, n.Cluster, "far", n.service.Spec.ClusterIP, "lookup", "web")
		expectInPod(t, n.Cluster, "far", n.near.Status.PodIP+"\n", "lookup", "replicas")
		expectInPod(t, n.Cluster, "near", n.far.Status.PodIP+"\n", "lookup", "replicas")
	})
	t.Run("the API's Service from an agent's pod", func(t *testing.T) {
		expectInPod(t, n.Cluster, "far", "gitVersion", "api", "kubernetes.default.svc", "/version")
	})
	t.Run("session affinity", func(t *testing.T) {
		sticky := n.newService(t, "sticky", `"type": "NodePort", "sessionAffinity": "ClientIP"`)
		for _, ip := range []string{n.IP, n.edge.IP} {
			url := httpURL(ip, sticky.Spec.Ports[0].NodePort)
			first := n.outside.Call(t, url)
			for range 30 {
				if reply := n.outside.Call(t, url); reply.Hostname != first.Hostname {
					t.Fatalf("%s led to %s, and then to %s", url, first.Hostname, reply.Hostname)
				}
			}
		}
	})
	n.checkHealing(t)
}

func TestOverlayHostGateway(t *testing.T) {
	t.Parallel()
	server, edge := newNarrowHosts(t)
	// One node uses iptables, and the other nftables.
	server.Run(t, "sh", "-ec", `while nft=$(command -v nft); do rm "$nft"; hash -r; done`)
	n := startTwoNodes(t, server, edge, "--flannel-backend=host-gw")
	n.checkBackend(t, "eth0", 0)

	t.Run("heals after a flap of the uplink", func(t *testing.T) {
		n.edge.Run(t, "sh", "-ec", "ip link set eth0 down; ip link set eth0 up")
		n.expectPodToPod(t, 0)
	})
	t.Run("doctor on an agent", func(t *testing.T) {
		n.edge.Run(t, "nft", "add table inet own; add chain inet own input { type filter hook input priority 0; policy drop; }")
		report := n.edge.Run(t, "skerry", "doctor")
		expectText(t, report, "ip saddr NODES udp dport 7946 accept", "ip saddr NODES tcp dport 7947 accept", "held by Skerry")
		for _, port := range []string{"6443", "8472"} {
			if strings.Contains(report, port) {
				t.Errorf("an agent on host-gw needs no port %s:\n%s", port, report)
			}
		}
		n.edge.Run(t, "nft", "add rule inet own input ip saddr { 192.0.2.0/24, 10.42.0.0/15 } accept")
		expectText(t, n.edge.Run(t, "skerry", "doctor"), "inet own input lets the cluster's traffic through")
	})
	t.Run("doctor on a host that has yet to join", func(t *testing.T) {
		n.outside.Run(t, "nft", "add table inet own; add chain inet own input { type filter hook input priority 0; policy drop; }")
		expectText(t, n.outside.Run(t, "skerry", "doctor", "--server", n.URL()), "NODES udp dport 7946")
		if report := n.outside.Run(t, "skerry", "doctor"); strings.Contains(report, "7946") {
			t.Errorf("a lone server needs no gossip:\n%s", report)
		}
	})
	t.Run("doctor on a server with an agent", func(t *testing.T) {
		server.Run(t, "iptables", "-P", "INPUT", "DROP")
		expectText(t, server.Run(t, "skerry", "doctor"), "--dport 6443", "-s NODES -p udp --dport 7946")
	})
}

func TestOverlayDualStack(t *testing.T) {
	t.Parallel()
	server, edge := newNarrowHosts(t)
	server.Run(t, "ip", "address", "add", "2001:db8::2/64", "dev", "eth0", "nodad")
	edge.Run(t, "ip", "address", "add", "2001:db8::3/64", "dev", "eth0", "nodad")
	n := startTwoNodes(t, server, edge, "--cluster-cidr=10.42.0.0/16,fd42::/56", "--service-cidr=10.43.0.0/16,fd43::/112")

	for family, link := range []string{"flannel.1", "flannel-v6.1"} {
		t.Run("pod to pod over "+link, func(t *testing.T) {
			n.expectPodToPod(t, family)
			n.expectPath(t, family, link, 70)
			n.expectLargeTransfers(t, family)
		})
	}
	t.Run("an IPv6 Service", func(t *testing.T) {
		service := n.newService(t, "six", `"type": "NodePort", "ipFamilies": ["IPv6"]`)
		expectInPod(t, n.Cluster, "far", "fd43::", "lookup", "six")
		expectBothReplicas(t, n.from("far"), "http://six")
		expectBothReplicas(t, n.edge.Get, httpURL(service.Spec.ClusterIP, 80))
		expectBothReplicas(t, n.Get, httpURL("2001:db8::3", service.Spec.Ports[0].NodePort))
	})
	t.Run("the uplink still heeds its routers", func(t *testing.T) {
		expectText(t, edge.Run(t, "cat", "/proc/sys/net/ipv6/conf/eth0/accept_ra"), "2")

		// As `sysctl --system` may. Forwarding must not come back first.
		edge.Run(t, "sh", "-c", "cd /proc/sys/net/ipv6/conf; echo 0 >all/forwarding; echo 1 >eth0/accept_ra")
		harness.Eventually(t, "IPv6 forwarding", func() error {
			_, err := edge.Try("grep", "-q", "1", "/proc/sys/net/ipv6/conf/all/forwarding")
			return err
		})
		expectText(t, edge.Run(t, "cat", "/proc/sys/net/ipv6/conf/eth0/accept_ra"), "2")
	})
	t.Run("a restart keeps the devices", func(t *testing.T) {
		devices := func() string { return edge.Run(t, "ip", "-oneline", "link", "show", "type", "vxlan") }
		before := devices()
		n.edge.Process.Stop(t)
		n.expectHostToPod(t)
		n.edge = n.AddAgent(t, edge)
		waitUntilHealthy(t, edge)
		if after := devices(); after != before {
			t.Errorf("the devices were\n%sand are\n%s", before, after)
		}
	})
}

// expectHostToPod crosses the overlay without the help of a running agent.
func (n *twoNodes) expectHostToPod(t *testing.T) {
	t.Helper()
	n.Call(t, podURL(n.far))
	n.edge.Call(t, podURL(n.near))
}

func kernelHasWireGuard(t *testing.T, h *harness.Host) bool {
	t.Helper()
	probe := &netlink.Wireguard{LinkAttrs: netlink.LinkAttrs{Name: "probe"}}
	err := h.Do(func() error {
		if err := netlink.LinkAdd(probe); err != nil {
			return err
		}
		return netlink.LinkDel(probe)
	})
	if !errors.Is(err, syscall.EOPNOTSUPP) {
		harness.Must(t, err)
	}
	return err == nil
}

// TestOverlayWireGuard has a part for each kind of kernel.
func TestOverlayWireGuard(t *testing.T) {
	t.Parallel()
	const backend = "--flannel-backend=wireguard-native"
	server, edge := newNarrowHosts(t)
	if !kernelHasWireGuard(t, server) {
		t.Run("is refused by name", func(t *testing.T) {
			expectRefusal(t, server, []string{backend}, "lacks wireguard", "--flannel-backend=vxlan")
		})
		t.Run("carries traffic", func(t *testing.T) { t.Skip("this kernel lacks WireGuard") })
		return
	}
	n := startTwoNodes(t, server, edge, backend)
	n.checkBackend(t, "flannel-wg", 80)

	t.Run("heals after its device is deleted", func(t *testing.T) {
		edge.Run(t, "ip", "link", "delete", "flannel-wg")
		n.expectPodToPod(t, 0)
	})
	t.Run("outlasts a stop, and an empty key file", func(t *testing.T) {
		n.edge.Process.Stop(t)
		n.expectHostToPod(t)
		edge.WriteFile(t, dataDir+"/agent/tls/wireguard.key", "", 0o600)
		n.edge = n.AddAgent(t, edge)
		waitUntilHealthy(t, edge)
		n.expectPodToPod(t, 0)
	})
}

func TestOverlayNone(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	h.AddWorkloadImages(t)
	server := h.Start(t, "skerry", "server", "--flannel-backend=none")

	// A CNI's installer is a pod, so the node must register without a network.
	harness.Eventually(t, "a node that waits for a CNI", func() error {
		out, err := h.Try("skerry", "kubectl", "get", "node", "server", "--output=jsonpath={.status.conditions}")
		return errors.Join(err, harness.Contains(out, "NetworkPluginNotReady"))
	})
	c := harness.Connect(t, h, server)
	installer := harness.Pod("installer", "write", "/net.d/10-own.conflist", `{"cniVersion": "1.0.0", "name": "own", "plugins": [
		{"type": "bridge", "bridge": "own0", "isDefaultGateway": true, "ipam":
			{"type": "skerry-ipam", "file": "/run/own-addresses.json", "runDir": "/run/own", "subnets": ["10.42.77.0/24"]}}]}`)
	installer.Spec.NodeName, installer.Spec.HostNetwork, installer.Spec.RestartPolicy = "server", true, corev1.RestartPolicyNever
	installer.Spec.Volumes = []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: "/etc/cni/net.d", Type: new(corev1.HostPathDirectoryOrCreate)},
	}}}
	installer.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "config", MountPath: "/net.d"}}
	c.CreatePod(t, installer)
	c.WaitForNode(t, "server", "to be ready", harness.IsNodeReady)

	c.CreatePod(t, harness.Pod("client", "serve"))
	runBehindService(t, c, harness.Pod("web", "serve"))
	if reply := c.CallFromPod(t, "client", "http://web"); !strings.HasPrefix(reply.Client, "10.42.77.") {
		t.Errorf("the client has the address %s, want one from the user's own config", reply.Client)
	}
	if links := h.Run(t, "ip", "-brief", "link"); strings.Contains(links, "flannel") || strings.Contains(links, "cni0") {
		t.Errorf("Skerry made a pod network of its own:\n%s", links)
	}
}
