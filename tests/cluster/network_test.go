package cluster

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

// A name that only the site's resolver knows.
const siteName, siteAddress = "printer.site.test", "192.0.2.200"

func TestNetwork(t *testing.T) {
	t.Parallel()
	h, peer := newSite(t)
	c := checkNetwork(t, h, peer)
	expectText(t, c.Run(t, "nft", "list", "tables"), "kube-proxy")
}

func TestNetworkWithoutNft(t *testing.T) {
	t.Parallel()
	h, peer := newSite(t)
	h.Run(t, "sh", "-ec", `while nft=$(command -v nft); do rm "$nft"; hash -r; done`)
	c := checkNetwork(t, h, peer)
	expectText(t, c.Run(t, "iptables", "-t", "nat", "-S"), "KUBE-SERVICES")

	// It cannot enforce a policy, which must stop only the pods that it selects.
	c.Apply(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {matchLabels: {app: guarded}}}}")
	harness.Eventually(t, "status to say so", func() error {
		status, err := c.Status()
		return errors.Join(err, harness.Contains(status.Component("network policy").Fix, "install nftables"))
	})
	c.CreatePod(t, harness.Pod("guarded", "serve"))
	c.RunPod(t, harness.Pod("free", "serve"))
	awaitKubectl(t, c, "cannot enforce NetworkPolicies", "events", "--for=pod/guarded")
}

// A typical desktop: Docker's firewall, systemd-resolved, and swap.
func TestNetworkBesideDockerAndResolved(t *testing.T) {
	t.Parallel()
	h, peer := newSite(t)
	h.Run(t, "iptables", "-P", "FORWARD", "DROP")
	h.Run(t, "iptables", "-N", "DOCKER-USER")
	h.Run(t, "iptables", "-A", "FORWARD", "-j", "DOCKER-USER")

	h.WriteFile(t, "/run/systemd/resolve/resolv.conf", h.ReadFile(t, "/etc/resolv.conf"), 0o644)
	h.WriteFile(t, "/etc/resolv.conf", "nameserver 127.0.0.53\n", 0o644)

	// Real swap would be the whole machine's.
	h.WriteFile(t, "/run/swaps", "Filename\tType\tSize\tUsed\tPriority\n/var/swap\tfile\t102396\t0\t-2\n", 0o644)
	h.Run(t, "mount", "--bind", "/run/swaps", "/proc/swaps")

	checkNetwork(t, h, peer)
	expectText(t, h.Run(t, "iptables", "-S", "FORWARD"), "-P FORWARD DROP")
}

// newSite returns a host for a server, and a peer on the same LAN that serves
// HTTP and is the first host's resolver.
func newSite(t *testing.T) (h, peer *harness.Host) {
	lan := harness.NewNetwork(t)
	h, peer = lan.NewHost(t, "server"), lan.NewHost(t, "peer")
	peer.Start(t, "workload", "serve").WaitForLog(t, "listening")
	peer.Start(t, "workload", "resolver", peer.IP+":53", siteName, siteAddress).WaitForLog(t, "listening")
	h.WriteFile(t, "/etc/resolv.conf", "nameserver "+peer.IP+"\n", 0o644)
	return h, peer
}

func checkNetwork(t *testing.T, h, peer *harness.Host) *harness.Cluster {
	c := harness.StartCluster(t, h)
	service := expose(t, c, "web", corev1.ServiceTypeNodePort)
	web := harness.Pod("web", "serve")
	web.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: 8081}}
	onHost := harness.Pod("on-host", "serve", "-listen=:8082")
	onHost.Spec.HostNetwork, onHost.Spec.DNSPolicy = true, corev1.DNSClusterFirstWithHostNet
	c.CreatePod(t, web)
	c.CreatePod(t, onHost)
	client := c.RunPod(t, harness.Pod("client", "serve"))
	web = c.WaitForPod(t, "web", "to be ready", harness.IsReady)
	c.WaitForPod(t, "on-host", "to be ready", harness.IsReady)

	expectWeb := func(t *testing.T, reply harness.Reply) {
		t.Helper()
		if reply.Hostname != "web" {
			t.Errorf("%s answered, want web", reply.Hostname)
		}
	}
	clusterIP := "http://" + service.Spec.ClusterIP

	t.Run("pods see each other's addresses", func(t *testing.T) {
		for _, url := range []string{podURL(web), clusterIP} {
			if reply := c.CallFromPod(t, "client", url); reply.Client != client.Status.PodIP {
				t.Errorf("%s saw %s, want %s", url, reply.Client, client.Status.PodIP)
			}
		}
	})
	t.Run("ClusterIP", func(t *testing.T) {
		expectWeb(t, c.Call(t, clusterIP))
		expectWeb(t, c.CallFromPod(t, "web", clusterIP)) // back to itself
	})
	for name, port := range map[string]int32{"NodePort": service.Spec.Ports[0].NodePort, "hostPort": 8081} {
		t.Run(name, func(t *testing.T) {
			url := fmt.Sprintf("http://%s:%d", h.IP, port)
			expectWeb(t, peer.Call(t, url))
			expectWeb(t, h.Call(t, url))
			expectWeb(t, c.CallFromPod(t, "client", url))
			expectWeb(t, h.Call(t, fmt.Sprintf("http://127.0.0.1:%d", port)))
		})
	}
	t.Run("egress is masqueraded", func(t *testing.T) {
		if reply := c.CallFromPod(t, "client", "http://"+peer.IP+":8080"); reply.Client != h.IP {
			t.Errorf("the peer saw %s, want %s", reply.Client, h.IP)
		}
	})
	t.Run("large transfers", func(t *testing.T) {
		const size = 16 << 20
		sum := sha256.New()
		_, err := io.CopyN(sum, rand.NewChaCha8([32]byte{}), size)
		harness.Must(t, err)
		for _, url := range []string{clusterIP, "http://" + peer.IP + ":8080"} {
			expectInPod(t, c, "client", fmt.Sprintf("%d %x", size, sum.Sum(nil)), "download", fmt.Sprintf("%s/bytes/%d", url, size))
		}
	})
	t.Run("DNS", func(t *testing.T) {
		kubeDNS := c.Kubectl(t, "get", "service", "kube-dns", "--namespace=kube-system", "--output=jsonpath={.spec.clusterIP}")
		c.Kubectl(t, "expose", "pod", "web", "--name=headless", "--cluster-ip=None")
		for _, pod := range []string{"client", "on-host"} {
			expectInPod(t, c, pod, "nameserver "+kubeDNS+"\n", "cat", "/etc/resolv.conf")
			expectInPod(t, c, pod, service.Spec.ClusterIP, "lookup", "web")
			expectInPod(t, c, pod, web.Status.PodIP, "lookup", "headless.default.svc.cluster.local")
			expectInPod(t, c, pod, siteAddress, "lookup", siteName)
		}
		_, err := c.Exec("client", "lookup", "absent.default.svc.cluster.local.")
		expectError(t, err, "no such host")
	})
	return c
}
