package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skerry/internal/wire"
)

// packet is the first of a connection.
type packet struct {
	from, to netip.Addr
	protocol corev1.Protocol
	port     int32
}

func TestScriptAllowsJustWhatPoliciesDo(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		s := randomState(r)
		script := s.script()
		chains := chainsOf(script)
		// Beside the pods: an outside host, and a local address that no known pod has.
		ips := append(addressesOf(s.peers), addrs("192.0.2.9", "2001:db8::9", "10.42.0.99", "fd42::99")...)
		for range 300 {
			p := packet{oneOf(r, ips...), oneOf(r, ips...), randomProtocol(r), 80 + r.Int32N(4)}
			if p.from == p.to || p.from.Is4() != p.to.Is4() {
				continue
			}
			want := specAllows(s, p, networkingv1.PolicyTypeEgress) && specAllows(s, p, networkingv1.PolicyTypeIngress)
			if got := walk(t, chains, "forward", p) != "drop"; got != want {
				t.Fatalf("seed %d: %v passes: %v, want %v\n%v\n%v\n%s", seed, p, got, want, s.policies, s.peers, script)
			}
			verdicts[want]++
		}
	}
	if verdicts[true] < 1000 || verdicts[false] < 1000 {
		t.Errorf("the cases are one-sided: %v", verdicts)
	}
}

func addrs(texts ...string) (ips []netip.Addr) {
	for _, text := range texts {
		ips = append(ips, netip.MustParseAddr(text))
	}
	return ips
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func upTo[T any](r *rand.Rand, most int, one func(*rand.Rand) T) (items []T) {
	for range r.IntN(most + 1) {
		items = append(items, one(r))
	}
	return items
}

func randomProtocol(r *rand.Rand) corev1.Protocol {
	return oneOf(r, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
}

func randomLabels(r *rand.Rand) map[string]string {
	return oneOf(r, nil, map[string]string{"k": "a"}, map[string]string{"k": "b"})
}

func randomPeer(r *rand.Rand) networkingv1.NetworkPolicyPeer {
	pods, namespaces := &metav1.LabelSelector{MatchLabels: randomLabels(r)}, &metav1.LabelSelector{MatchLabels: randomLabels(r)}
	return oneOf(r, []networkingv1.NetworkPolicyPeer{{PodSelector: pods}, {NamespaceSelector: namespaces}, {PodSelector: pods, NamespaceSelector: namespaces}, {IPBlock: oneOf(r, []*networkingv1.IPBlock{
		{CIDR: "0.0.0.0/0", Except: []string{"10.42.1.0/24", "10.42.0.2/32"}}, {CIDR: "10.42.0.0/16"}, {CIDR: "::/0", Except: []string{"fd42::/64"}},
	}...)}}...)
}

func randomPort(r *rand.Rand) networkingv1.NetworkPolicyPort {
	number := new(intstr.FromInt32(80 + r.Int32N(3)))
	port := oneOf(r, []networkingv1.NetworkPolicyPort{{}, {Port: number}, {Port: number, EndPort: new(int32(82))}, {Port: new(intstr.FromString("web"))}}...)
	port.Protocol = new(randomProtocol(r))
	return port
}

func randomState(r *rand.Rand) state {
	s := state{
		namespaces: map[string]map[string]string{"x": randomLabels(r), "y": randomLabels(r)},
		subnets:    []netip.Prefix{netip.MustParsePrefix("10.42.0.0/24"), netip.MustParsePrefix("fd42::/64")},
	}
	for i := range 6 {
		s.peers = append(s.peers, wire.Pod{
			Namespace: oneOf(r, "x", "y"), Labels: randomLabels(r), IPs: addrs(fmt.Sprintf("10.42.%d.%d", i/3, i+2), fmt.Sprintf("fd42:%d::%d", i/3, i+2)),
			Ports: []wire.NamedPort{{Name: oneOf(r, "web", "web", "other"), Protocol: randomProtocol(r), Port: 80 + r.Int32N(4)}},
		})
	}
	s.local = s.peers[:3]
	s.policies = upTo(r, 5, func(r *rand.Rand) *networkingv1.NetworkPolicy {
		kinds := []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}
		return &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: oneOf(r, "x", "y")}, Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: randomLabels(r)}, PolicyTypes: oneOf(r, kinds, kinds[:1], kinds[1:]),
			Ingress: upTo(r, 2, func(r *rand.Rand) networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: upTo(r, 2, randomPeer), Ports: upTo(r, 2, randomPort)}
			}),
			Egress: upTo(r, 2, func(r *rand.Rand) networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: upTo(r, 2, randomPeer), Ports: upTo(r, 2, randomPort)}
			}),
		}}
	})
	return s
}

// specAllows decides one packet as the API's documentation says, with none of the compiler's code.
func specAllows(s state, p packet, kind networkingv1.PolicyType) bool {
	podAt := func(ip netip.Addr) (pod wire.Pod) {
		if i := slices.IndexFunc(s.peers, func(pod wire.Pod) bool { return slices.Contains(pod.IPs, ip) }); i >= 0 {
			pod = s.peers[i]
		}
		return pod
	}
	ownIP, peerIP := p.from, p.to
	if kind == networkingv1.PolicyTypeIngress {
		ownIP, peerIP = p.to, p.from
	}
	own, other := podAt(ownIP), podAt(peerIP)
	if local := s.subnets[0].Contains(ownIP) || s.subnets[1].Contains(ownIP); !local || own.IPs == nil {
		return !local
	}
	fits := func(selector *metav1.LabelSelector, set map[string]string) bool {
		return selector == nil || selector.MatchLabels == nil || selector.MatchLabels["k"] == set["k"]
	}
	inRange := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(peerIP) }
	isPeer := func(peer networkingv1.NetworkPolicyPeer) bool {
		if peer.IPBlock != nil {
			return inRange(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, inRange)
		}
		return other.IPs != nil && fits(peer.PodSelector, other.Labels) && fits(peer.NamespaceSelector, s.namespaces[other.Namespace]) &&
			(peer.NamespaceSelector != nil || other.Namespace == own.Namespace)
	}
	isPort := func(port networkingv1.NetworkPolicyPort) bool {
		return *port.Protocol == p.protocol && (port.Port == nil || port.Port.IntVal == p.port ||
			port.EndPort != nil && port.Port.IntVal <= p.port && p.port <= *port.EndPort ||
			slices.Contains(podAt(p.to).Ports, wire.NamedPort{Name: port.Port.StrVal, Protocol: p.protocol, Port: p.port}))
	}
	isolated, allowed := false, false
	try := func(of networkingv1.PolicyType, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
		allowed = allowed || of == kind && (peers == nil || slices.ContainsFunc(peers, isPeer)) && (ports == nil || slices.ContainsFunc(ports, isPort))
	}
	for _, policy := range s.policies {
		if policy.Namespace == own.Namespace && fits(&policy.Spec.PodSelector, own.Labels) && slices.Contains(policy.Spec.PolicyTypes, kind) {
			isolated = true
			for _, r := range policy.Spec.Ingress {
				try(networkingv1.PolicyTypeIngress, r.From, r.Ports)
			}
			for _, r := range policy.Spec.Egress {
				try(networkingv1.PolicyTypeEgress, r.To, r.Ports)
			}
		}
	}
	return allowed || !isolated
}

// chainsOf has the words of each rule that a first packet can match. A set is one word.
func chainsOf(script string) map[string][][]string {
	chains := map[string][][]string{}
	for _, chain := range regexp.MustCompile(`(?s)chain (\S+) \{\n(.*?)\n\t\}`).FindAllStringSubmatch(script, -1) {
		for line := range strings.Lines(strings.NewReplacer("{ ", "", " }", "", ", ", ",", "!= { ", "!", "!= ", "!").Replace(chain[2])) {
			if words := strings.Fields(line); !slices.Contains([]string{"type", "ct", "icmpv6", "iifname"}, words[0]) {
				chains[chain[1]] = append(chains[chain[1]], words)
			}
		}
	}
	return chains
}

// walk takes a packet through a chain as the kernel would.
func walk(t *testing.T, chains map[string][][]string, chain string, p packet) string {
	for _, words := range chains[chain] {
		for matches := true; matches; {
			switch words[0] {
			case "ip", "ip6":
				ip := map[string]netip.Addr{"saddr": p.from, "daddr": p.to}[words[1]]
				set, negated := strings.CutPrefix(words[2], "!")
				matches = ip.Is4() == (words[0] == "ip") && negated != slices.ContainsFunc(strings.Split(set, ","), func(item string) bool {
					return item == ip.String() || strings.Contains(item, "/") && netip.MustParsePrefix(item).Contains(ip)
				})
				words = words[3:]
			case "meta": // l4proto PROTOCOL th dport RANGE
				ends := strings.Split(words[5], "-")
				first, _ := strconv.Atoi(ends[0])
				last, _ := strconv.Atoi(ends[len(ends)-1])
				matches = strings.EqualFold(words[2], string(p.protocol)) && first <= int(p.port) && int(p.port) <= last
				words = words[6:]
			case "jump":
				if verdict := walk(t, chains, words[1], p); verdict != "return" {
					return verdict
				}
				matches = false
			case "goto":
				return walk(t, chains, words[1], p)
			case "accept", "drop", "return":
				return words[0]
			default:
				t.Fatalf("unknown rule %q", words)
			}
		}
	}
	return "return"
}
