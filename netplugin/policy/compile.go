// Package policy enforces NetworkPolicies on a node's own pods, in nftables.
package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"skerry/internal/wire"
)

// state is what a node's rules are made from.
type state struct {
	policies   []*networkingv1.NetworkPolicy
	namespaces map[string]map[string]string // their labels, by name
	// local are this node's pods, and peers all pods, with those too.
	local, peers []wire.Pod
	// proxies stand for the ingress, and only as senders: their addresses are nodes' own.
	proxies []wire.Pod
	subnets []netip.Prefix
	// clusterDNS is the address of the kube-dns Service.
	clusterDNS netip.Addr
}

// direction is ingress or egress, seen from a local pod.
type direction struct {
	kind networkingv1.PolicyType
	// own and peer are the address fields that have the pod and the other side.
	own, peer string
}

func directions() []direction {
	return []direction{{networkingv1.PolicyTypeEgress, "saddr", "daddr"}, {networkingv1.PolicyTypeIngress, "daddr", "saddr"}}
}

// rule is one of a policy's, of either direction.
type rule struct {
	namespace string
	peers     []networkingv1.NetworkPolicyPeer
	ports     []networkingv1.NetworkPolicyPort
}

func selects(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}

// rulesFor returns what is allowed to a pod, if any policy isolates it.
func (s state) rulesFor(pod wire.Pod, d direction) (rules []rule, isolated bool) {
	for _, p := range s.policies {
		if p.Namespace != pod.Namespace || !slices.Contains(p.Spec.PolicyTypes, d.kind) || !selects(&p.Spec.PodSelector, pod.Labels) {
			continue
		}
		if isolated = true; d.kind == networkingv1.PolicyTypeIngress {
			for _, r := range p.Spec.Ingress {
				rules = append(rules, rule{p.Namespace, r.From, r.Ports})
			}
			continue
		}
		for _, r := range p.Spec.Egress {
			rules = append(rules, rule{p.Namespace, r.To, r.Ports})
		}
	}
	return rules, isolated
}

// picks returns those of some pods that a rule's selectors choose.
func (s state) picks(r rule, pods []wire.Pod) (picked []wire.Pod) {
	for _, peer := range r.peers {
		if peer.IPBlock != nil {
			continue
		}
		inNamespaces, _ := metav1.LabelSelectorAsSelector(peer.NamespaceSelector)
		withLabels, _ := metav1.LabelSelectorAsSelector(ptr.To(ptr.Deref(peer.PodSelector, metav1.LabelSelector{})))
		for _, pod := range pods {
			set, known := s.namespaces[pod.Namespace]
			near := peer.NamespaceSelector == nil && pod.Namespace == r.namespace || known && inNamespaces != nil && inNamespaces.Matches(labels.Set(set))
			if near && withLabels != nil && withLabels.Matches(labels.Set(pod.Labels)) {
				picked = append(picked, pod)
			}
		}
	}
	return picked
}

// block is an ipBlock.
type block struct {
	cidr   netip.Prefix
	except []netip.Prefix
}

func (r rule) blocks() (blocks []block) {
	// Older objects may have forms that only Kubernetes' lenient parser takes.
	parse := func(text string) netip.Prefix {
		_, cidr, err := netutils.ParseCIDRSloppy(text)
		if err != nil {
			return netip.Prefix{}
		}
		prefix, _ := netip.ParsePrefix(cidr.String())
		return prefix
	}
	for _, peer := range r.peers {
		if peer.IPBlock == nil {
			continue
		}
		b := block{cidr: parse(peer.IPBlock.CIDR)}
		for _, text := range peer.IPBlock.Except {
			b.except = append(b.except, parse(text))
		}
		if b.cidr.IsValid() && !slices.ContainsFunc(b.except, func(p netip.Prefix) bool { return !p.IsValid() || p.Addr().Is4() != b.cidr.Addr().Is4() }) {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

func (b block) contains(ip netip.Addr) bool {
	return b.cidr.Contains(ip) && !slices.ContainsFunc(b.except, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// covers reports whether a rule's peers include an address of a pod.
func (r rule) covers(ip netip.Addr, picked []netip.Addr) bool {
	return len(r.peers) == 0 || slices.Contains(picked, ip) || slices.ContainsFunc(r.blocks(), func(b block) bool { return b.contains(ip) })
}

func addressesOf(pods []wire.Pod) (ips []netip.Addr) {
	for _, pod := range pods {
		ips = append(ips, pod.IPs...)
	}
	return ips
}

// ports is a range of one protocol's.
type ports struct {
	protocol    corev1.Protocol
	first, last int32
}

// resolve finds a policy's port on the pod that receives. It reports false if that has no such name.
func resolve(port networkingv1.NetworkPolicyPort, receiver wire.Pod) (ports, bool) {
	protocol := ptr.Deref(port.Protocol, corev1.ProtocolTCP)
	switch {
	case port.Port == nil:
		return ports{protocol, 0, 65535}, true
	case port.Port.Type == intstr.Int:
		return ports{protocol, port.Port.IntVal, ptr.Deref(port.EndPort, port.Port.IntVal)}, true
	}
	for _, named := range receiver.Ports {
		if named.Name == port.Port.StrVal && named.Protocol == protocol {
			return ports{protocol, named.Port, named.Port}, true
		}
	}
	return ports{}, false
}

// match is in nft's words. The protocol is never the user's text.
func (p ports) match() string {
	name := map[corev1.Protocol]string{corev1.ProtocolTCP: "tcp", corev1.ProtocolUDP: "udp"}[p.protocol]
	if p.first == p.last {
		return fmt.Sprintf("meta l4proto %s th dport %d", cmp.Or(name, "sctp"), p.first)
	}
	return fmt.Sprintf("meta l4proto %s th dport %d-%d", cmp.Or(name, "sctp"), p.first, p.last)
}

// allowances lists, as nft matches, the packets that a rule lets a pod send or receive.
func (s state) allowances(pod wire.Pod, r rule, d direction) (matches []string) {
	picked := addressesOf(s.picks(r, s.peers))
	if d.kind == networkingv1.PolicyTypeIngress {
		picked = append(picked, addressesOf(s.picks(r, s.proxies))...)
	}
	peers := addressMatches(d.peer, picked)
	for _, b := range r.blocks() {
		match := fmt.Sprintf("%s %s %s", family(b.cidr.Addr()), d.peer, b.cidr)
		for _, except := range b.except {
			match += fmt.Sprintf(" %s %s != %s", family(except.Addr()), d.peer, except)
		}
		peers = append(peers, match)
	}
	if len(r.peers) == 0 {
		peers = []string{""}
	}
	if len(r.ports) == 0 {
		return peers
	}
	allow := func(peers []string, p ports) {
		for _, peer := range peers {
			matches = append(matches, strings.TrimSpace(peer+" "+p.match()))
		}
	}
	for _, port := range r.ports {
		if d.kind == networkingv1.PolicyTypeIngress || port.Port == nil || port.Port.Type == intstr.Int {
			if p, ok := resolve(port, pod); ok {
				allow(peers, p)
			}
			continue
		}
		// Each receiver has its own number for the name.
		for _, receiver := range s.peers {
			if p, ok := resolve(port, receiver); ok {
				allow(addressMatches(d.peer, slices.DeleteFunc(slices.Clone(receiver.IPs), func(ip netip.Addr) bool { return !r.covers(ip, picked) })), p)
			}
		}
	}
	return matches
}

// dnsAllowances treats the node's DNS server as the kube-dns pod on port 53 that policies expect.
func (s state) dnsAllowances(r rule) (matches []string) {
	address := netip.MustParseAddr(wire.DNSAddress)
	server := wire.Pod{
		Namespace: metav1.NamespaceSystem, Labels: map[string]string{"k8s-app": "kube-dns"}, IPs: []netip.Addr{address},
		Ports: []wire.NamedPort{{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53}, {Name: "dns-tcp", Protocol: corev1.ProtocolTCP, Port: 53}},
	}
	// A real one would have an address in the pods' range.
	if picked := addressesOf(s.picks(r, []wire.Pod{server})); !r.covers(address, picked) && !r.covers(s.clusterDNS, nil) && !r.covers(s.subnets[0].Addr().Next(), nil) {
		return nil
	}
	for _, protocol := range []corev1.Protocol{corev1.ProtocolUDP, corev1.ProtocolTCP} {
		if len(r.ports) == 0 || slices.ContainsFunc(r.ports, func(port networkingv1.NetworkPolicyPort) bool {
			p, ok := resolve(port, server)
			return ok && p.protocol == protocol && p.first <= 53 && 53 <= p.last
		}) {
			matches = append(matches, fmt.Sprintf("ip daddr %s %s", address, ports{protocol, wire.DNSPort, wire.DNSPort}.match()))
		}
	}
	return matches
}
