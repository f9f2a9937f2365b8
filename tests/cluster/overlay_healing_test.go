package cluster

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

// checkHealing damages the agent's VXLAN network in one way after another.
func (n *twoNodes) checkHealing(t *testing.T) {
	started := n.Call(t, podURL(n.far)).Started
	const gateway = "ip route replace default via 192.0.2.1"
	for _, damage := range []struct{ name, script string }{
		{"flannel.1 is deleted", "ip link delete flannel.1"},
		{"flannel.1 is down", "ip link set flannel.1 down"},
		{"routes are deleted", "ip route flush dev flannel.1; ip route flush dev skerry0; ip route flush dev cni0"},
		{"cni0 is down", "ip link set cni0 down"},
		{"cni0 loses its address", "ip address flush dev cni0"},
		{"skerry0 is deleted", "ip link delete skerry0"},
		{"the uplink goes down and up", "ip link set eth0 down; sleep 1; ip link set eth0 up; " + gateway},
		{"forwarding is turned off", "echo 0 >/proc/sys/net/ipv4/ip_forward"},
		{"Docker starts", "iptables --policy FORWARD DROP"},
		{"nftables is flushed", "nft flush ruleset"},
	} {
		// What follows a failure would only fail too, and slowly.
		if !t.Run("heals after "+damage.name, func(t *testing.T) {
			n.edge.Run(t, "sh", "-ec", damage.script)
			n.expectWholeNetwork(t)
		}) {
			return
		}
	}
	t.Run("follows a new address", func(t *testing.T) {
		moveHost(t, n.edge.Host, "192.0.2.77")
		n.WaitForNode(t, "edge", "to have its new address", func(node *corev1.Node) bool {
			return slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: n.edge.IP})
		})
		n.expectWholeNetwork(t)
	})
	if now := n.Call(t, podURL(n.far)).Started; !now.Equal(started) {
		t.Errorf("the agent's pod was restarted at %v", now)
	}
	t.Run("restarts pods, with the uplink's new MTU, after cni0 is deleted", func(t *testing.T) {
		n.edge.Run(t, "ip", "link", "set", "eth0", "mtu", "1350")
		harness.Eventually(t, "the overlay's MTU to follow", func() error {
			out, err := n.edge.Try("ip", "link", "show", "flannel.1")
			return errors.Join(err, harness.Contains(out, "mtu 1300"))
		})
		n.edge.Run(t, "ip", "link", "delete", "cni0")
		expectInPod(t, n.Cluster, "far", "1300", "cat", "/sys/class/net/eth0/mtu")
		expectBothReplicas(t, n.from("near"), httpURL(n.service.Spec.ClusterIP, 80))
	})
}

// moveHost gives the uplink another address, as a new DHCP lease does.
func moveHost(t *testing.T, h *harness.Host, ip string) {
	t.Helper()
	h.Run(t, "sh", "-ec", `ip -4 address flush dev eth0; ip address add "$0/24" dev eth0; ip route add default via 192.0.2.1`, ip)
	h.IP = ip
}

// expectWholeNetwork waits for every kind of traffic to pass through the agent.
func (n *twoNodes) expectWholeNetwork(t *testing.T) {
	t.Helper()
	expectBothReplicas(t, n.edge.Get, httpURL(n.service.Spec.ClusterIP, 80))
	expectBothReplicas(t, n.outside.Get, httpURL(n.edge.IP, n.service.Spec.Ports[0].NodePort))
	n.outside.Call(t, httpURL(n.edge.IP, farHostPort))
	n.CallFromPod(t, "near", podURL(n.far))
	expectInPod(t, n.Cluster, "far", n.service.Spec.ClusterIP, "lookup", "web")
	expectInPod(t, n.Cluster, "far", fmt.Sprintf(`"client":%q`, n.edge.IP), "get", httpURL(n.outside.IP, 8080))
	// The default route would hide the loss of this one.
	harness.Eventually(t, "the route to Services", func() error {
		return harness.Contains(n.edge.Run(t, "ip", "route"), "10.43.0.0/16 dev skerry0")
	})
}
