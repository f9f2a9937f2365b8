package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skerry/embed/upstream"
	"skerry/internal/atomicfile"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/internal/wire"
	"skerry/netplugin"
)

// NodeIPs picks the node's addresses. A node that has run before starts its
// pods even if the address or interface in its settings is missing.
func NodeIPs(s *config.Settings, current []netip.Addr) ([]netip.Addr, error) {
	dualStack := len(s.Cluster.PodCIDRs) > 1
	past := netplugin.Past{IPs: current, Link: firstUplink(current == nil && !supervise.Restarted())}
	if supervise.Restarted() {
		past.IPs = slices.Concat(current, keptIPs())
	}
	ips, err := netplugin.NodeIPs(s.Node, dualStack, past)
	if _, ranBefore := Joined(s.DataDir); err != nil && ranBefore {
		return netplugin.FallbackIPs(dualStack), nil // FollowAddress tells why
	}
	return ips, err
}

// firstUplink names the link that the node started with, across restarts in place.
func firstUplink(anew bool) string {
	const file = paths.Run + "/uplink"
	if kept, _ := os.ReadFile(file); len(kept) > 0 && !anew {
		return string(kept)
	}
	link := netplugin.MainLink()
	_ = atomicfile.Write(file, []byte(link), 0o600) // then a restart chooses afresh
	return link
}

// keptIPsFile has the addresses that a restart in place is to take, whatever a flapping cable does meanwhile.
const keptIPsFile = paths.Run + "/addresses"

func keepIPs(ips []netip.Addr) {
	text, _ := json.Marshal(ips)                   // addresses cannot fail
	_ = atomicfile.Write(keptIPsFile, text, 0o600) // then a restart chooses afresh
}

func keptIPs() (ips []netip.Addr) {
	text, _ := os.ReadFile(keptIPsFile)
	_ = json.Unmarshal(text, &ips) // then there are none
	return ips
}

// FollowAddress asks for a fresh start once the host has another address.
// Certificates and components all take theirs as they start.
func FollowAddress(o Options) supervise.Component {
	return supervise.Component{Name: "address", Run: func(ctx context.Context, report func(error)) error {
		report(nil)
		keepIPs(o.NodeIPs)
		watch := netplugin.UplinkWatch{Node: o.Node, Past: netplugin.Past{IPs: o.NodeIPs, Link: firstUplink(false)}}
		defer watch.Close()
		for supervise.Sleep(ctx, netplugin.LookInterval) {
			ips, err := watch.Look()
			if report(health.Warning(err)); ips != nil {
				keepIPs(ips)
				return supervise.Restart(fmt.Errorf("it changed from %s to %s", upstream.Join(o.NodeIPs), upstream.Join(ips)))
			}
		}
		return nil
	}}
}

// actsAsCloud reports whether Skerry sets the Node's addresses. The kubelet
// leaves external ones to a cloud provider, so Skerry stands in for one unless
// the user brought their own.
func (n *node) actsAsCloud() bool {
	ownCloud := slices.ContainsFunc(n.Node.KubeletArgs, func(arg string) bool { return strings.HasPrefix(arg, "cloud-provider=") })
	return len(n.Node.ExternalIPs) > 0 && !ownCloud
}

// addresses lists what the Node should have when Skerry acts as its cloud.
func (n *node) addresses() (list []corev1.NodeAddress) {
	for _, ip := range n.NodeIPs {
		list = append(list, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()})
	}
	for _, ip := range n.Node.ExternalIPs {
		list = append(list, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: ip.String()})
	}
	return append(list, corev1.NodeAddress{Type: corev1.NodeHostName, Address: n.Node.Name})
}

func (n *node) publishAddresses(ctx context.Context, self *corev1.Node) error {
	if !n.actsAsCloud() || slices.Equal(self.Status.Addresses, n.addresses()) {
		return nil
	}
	type object = map[string]any
	patch, err := json.Marshal(object{
		"metadata": object{"annotations": object{wire.AddressesSetAnnotation: "true"}},
		"status":   object{"addresses": n.addresses()},
	})
	if err == nil {
		_, err = n.client.CoreV1().Nodes().Patch(ctx, self.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

// addressesPublished reports whether the Node has this start's addresses.
func (n *node) addressesPublished() bool {
	self, err := n.nodes.Lister().Get(n.Node.Name)
	if err != nil {
		return false
	}
	ips := upstream.Value(upstream.Flags{"node-ip": upstream.Join(n.NodeIPs)}.Args(n.Node.KubeletArgs), "node-ip")
	// A cloud may call the node's own address external.
	listed := slices.Concat(wire.NodeAddresses(self, corev1.NodeInternalIP), wire.NodeAddresses(self, corev1.NodeExternalIP))
	for text := range strings.SplitSeq(ips, ",") {
		ip, _ := netip.ParseAddr(text)
		if ip.IsGlobalUnicast() && !slices.Contains(listed, ip) {
			return false
		}
	}
	return len(self.Status.Addresses) > 0
}
