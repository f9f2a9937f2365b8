package cluster

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

func TestFaultsHostChanges(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	server, edge := newNarrowHosts(t)
	n := startTwoNodes(t, server, edge)
	nodes, run := nodeIdentities(t, n.Cluster), n.Call(t, podURL(n.far))

	step(t, "new names while running", func(t *testing.T) {
		server.Run(t, "hostname", "renamed-server")
		edge.Run(t, "hostname", "renamed-edge")
		awaitKubectl(t, n.Cluster, "edge", "get", "nodes", "--tls-server-name=renamed-server")
		waitUntilHealthy(t, server)
		expectText(t, server.Run(t, "skerry", "snapshot", "save"), "-server-")
	})
	step(t, "a cable is pulled, and put back", n.checkSecondUplink)
	step(t, "a new gateway, and none", func(t *testing.T) {
		for _, script := range []string{"ip route replace default via 192.0.2.254", "ip route flush exact 0.0.0.0/0"} {
			edge.Run(t, "sh", "-ec", script)
			n.expectWholeNetwork(t)
		}
	})
	step(t, "a new MTU on one node", func(t *testing.T) {
		for _, mtu := range []int{uplinkMTU - 100, uplinkMTU} {
			edge.Run(t, "ip", "link", "set", "eth0", "mtu", strconv.Itoa(mtu))
			expectInPod(t, n.Cluster, "far", strconv.Itoa(mtu-50), "cat", "/sys/class/net/eth0/mtu")
			n.expectPodToPod(t, 0)
			n.expectLargeTransfers(t, 0)
		}
	})
	step(t, "a resolver, another, and none", n.checkResolvers)
	expectSameRun(t, run, n.Call(t, podURL(n.far)))

	step(t, "new names at boot, and no gateway", func(t *testing.T) {
		for h, name := range map[*harness.Host]string{server: "(none)", edge: "not_a_node_name"} {
			cutPowerAndBoot(t, h)
			h.Run(t, "sh", "-ec", `printf %s "$0" >/run/nshost/proc/sys/kernel/hostname; ip route flush exact 0.0.0.0/0`, name)
			expectText(t, h.Run(t, "uname", "-n"), name)
		}
		n.edge = edge.StartAgent(t)
		n.Cluster = harness.StartCluster(t, server)
		n.edge.Process.WaitForLog(t, harness.ReadyLine)
		for _, pod := range []string{"near", "far"} {
			expectInPod(t, n.Cluster, pod, "gitVersion", "api", "kubernetes.default.svc", "/version")
		}
	})
	if now := nodeIdentities(t, n.Cluster); now != nodes {
		t.Errorf("the Nodes were %s, and are %s", nodes, now)
	}

	step(t, "at boot, a network in the pod range and no file for --resolv-conf", func(t *testing.T) {
		cutPowerAndBoot(t, edge)
		edge.Run(t, "ip", "address", "add", "10.42.200.1/24", "dev", "eth0")
		n.edge = edge.StartAgent(t, "--resolv-conf=/run/late.conf", "--node-ip="+edge.IP)
		n.edge.Process.WaitForLog(t, harness.ReadyLine)
		expectText(t, n.edge.Process.Log(t), "overlaps 10.42.200.0/24", "/run/late.conf")
		expectInPod(t, n.Cluster, "far", n.service.Spec.ClusterIP, "lookup", "web")
		edge.WriteFile(t, "/run/late.conf", "nameserver "+n.outside.IP+"\n", 0o644)
		expectInPod(t, n.Cluster, "far", siteAddress, "lookup", siteName+".")
	})
	step(t, "a copy of an agent is another node", func(t *testing.T) {
		clone := server.LAN.NewHost(t, "clone")
		files := edge.Run(t, "tar", "-cC", dataDir, "node-name.json", "agent/membership.json", "agent/tls")
		_, err := clone.TryWithInput(files, "sh", "-ec", `mkdir -p "$0"; tar -xC "$0"`, dataDir)
		harness.Must(t, err)
		expectText(t, n.AddAgent(t, clone).Process.Log(t), "a copy of node edge's")
		expectText(t, nodeIdentities(t, n.Cluster), nodes)
		expectText(t, n.Kubectl(t, "logs", "far"), "listening")
	})
}

func nodeIdentities(t *testing.T, c *harness.Cluster) string {
	t.Helper()
	return c.Kubectl(t, "get", "nodes", "--output=jsonpath={range .items[*]}{.metadata.name}={.metadata.uid} {end}")
}

func waitForNodeAddress(t *testing.T, c *harness.Cluster, name, ip string) {
	t.Helper()
	c.WaitForNode(t, name, "to have the address "+ip, func(node *corev1.Node) bool {
		return slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip})
	})
}

// onSwitch runs a script where the LAN's bridge is, with the host's port as $0.
func onSwitch(t *testing.T, h *harness.Host, script string) {
	t.Helper()
	harness.Must(t, h.LAN.Do(func() error {
		if out, err := exec.Command("sh", "-ec", script, h.Port()).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	}))
}

func (n *twoNodes) checkSecondUplink(t *testing.T) {
	edge, first, second := n.edge.Host, n.edge.IP, "192.0.2.88"
	onSwitch(t, edge, fmt.Sprintf(`ip link add second mtu %d type veth peer name eth1 mtu %[1]d netns %d
		ip link set second up master "$(ip -o link show type bridge | cut -d: -f2 | tr -d ' ')"`, uplinkMTU, n.edge.Process.PID()))
	edge.Run(t, "sh", "-ec", `echo 1 >/proc/sys/net/ipv4/conf/all/ignore_routes_with_linkdown
		ip link set eth1 up; ip address add "$0/24" dev eth1 metric 600; ip route add default via 192.0.2.1 dev eth1 metric 600`, second)
	for _, cable := range []struct{ state, ip string }{{"down", second}, {"up", first}} {
		onSwitch(t, edge, `ip link set "$0" `+cable.state)
		if cable.ip == first { // it may not stay in
			time.Sleep(30 * time.Second)
			if log := n.edge.Process.Log(t); strings.Contains(log, "to "+first) {
				t.Errorf("the node went back at once:\n%s", log)
			}
		}
		edge.IP = cable.ip
		waitForNodeAddress(t, n.Cluster, "edge", edge.IP)
		n.expectWholeNetwork(t)
	}
	edge.Run(t, "ip", "link", "delete", "eth1")
	// Neighbours may have learnt the first address on the second link.
	for _, h := range []*harness.Host{n.Host, n.outside} {
		h.Run(t, "ip", "neighbour", "flush", "dev", "eth0")
	}
}

func (n *twoNodes) checkResolvers(t *testing.T) {
	for h, answer := range map[*harness.Host]string{n.outside: siteAddress, n.Host: "192.0.2.201"} {
		h.Start(t, "workload", "resolver", h.IP+":53", siteName, answer).WaitForLog(t, "listening")
		n.edge.WriteFile(t, "/etc/resolv.conf", "nameserver "+h.IP+"\n", 0o644)
		expectInPod(t, n.Cluster, "far", answer, "lookup", siteName+".")
	}
	n.edge.Run(t, "rm", "/etc/resolv.conf")
	harness.Eventually(t, "the site's name to be unknown", func() error {
		if _, err := n.Exec("far", "lookup", siteName+"."); err != nil {
			return harness.Contains(err.Error(), "lookup "+siteName)
		}
		return errors.New("it resolves")
	})
	expectInPod(t, n.Cluster, "far", n.service.Spec.ClusterIP, "lookup", "web")
}

func TestFaultsHostOfAFurtherServerChanges(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	const ownDNS = "--disable=coredns"
	first := harness.StartCluster(t, harness.NewHost(t), "--cluster-init", "--disable-agent", ownDNS)
	h := first.LAN.NewHost(t, "server2")
	proxy := setRecordingProxy(t, h)
	h.Env = slices.DeleteFunc(h.Env, func(variable string) bool { return strings.HasPrefix(variable, "HTTP") })
	var c *harness.Cluster

	step(t, "it joins once it has an address", func(t *testing.T) {
		h.Run(t, "ip", "-4", "address", "flush", "dev", "eth0")
		h.AddWorkloadImages(t)
		server := h.Start(t, "skerry", append([]string{"server", ownDNS}, first.JoinFlags(t)...)...)
		server.WaitForLog(t, "With no network address")
		moveHost(t, h, h.IP)
		c = harness.Connect(t, h, server)
		expectText(t, server.Log(t), "the host's address changed")
		waitForNodeAddress(t, first, h.Name, h.IP)
	})
	nodes := nodeIdentities(t, first)
	step(t, "a new name", func(t *testing.T) {
		h.Run(t, "hostname", "renamed")
		awaitKubectl(t, c, h.Name, "get", "nodes", "--tls-server-name=renamed")
		waitUntilHealthy(t, h)
		first.WaitForMembers(t, "server", "server2")
		if now := nodeIdentities(t, first); now != nodes {
			t.Errorf("the Nodes were %s, and are %s", nodes, now)
		}
	})
	step(t, "a new resolver, with no cluster DNS", func(t *testing.T) {
		h.WriteFile(t, "/etc/resolv.conf", "nameserver "+first.IP+"\n", 0o644)
		harness.Eventually(t, "the resolver for pods", func() error { return harness.Contains(h.ReadFile(t, "/run/skerry/agent/resolv.conf"), first.IP) })
		pod := harness.PodOn(h.Name, "dns", "serve")
		pod.Spec.DNSPolicy = corev1.DNSDefault
		first.RunPod(t, pod)
		expectInPod(t, first, pod.Name, "nameserver "+first.IP, "cat", "/etc/resolv.conf")
	})
	step(t, "a proxy in lower case sees only image pulls", func(t *testing.T) {
		pod := harness.PodOn(h.Name, "pulled")
		pod.Spec.Containers[0].Image = "registry.test/app"
		first.CreatePod(t, pod)
		harness.Eventually(t, "the pull to reach the proxy", func() error { return harness.Contains(proxy.text(), "registry.test") })
		if other := slices.DeleteFunc(proxy.all(), func(request string) bool { return strings.HasPrefix(request, "CONNECT registry.test:443") }); len(other) > 0 {
			t.Errorf("the proxy saw %q", other)
		}
	})
}

func TestFaultsHostWithoutMemoryCgroup(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	h := harness.NewHost(t)
	if !h.Exists("/sys/fs/cgroup/memory") {
		t.Skip("only cgroup v1 lets one host do without a controller")
	}
	h.Run(t, "umount", "/sys/fs/cgroup/memory")
	expectRefusal(t, h, nil, "memory", "Fix:")
	if h.Exists(dataDir) {
		t.Errorf("%s was made", dataDir)
	}
}
