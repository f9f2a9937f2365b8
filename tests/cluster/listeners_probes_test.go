package cluster

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"skerry/internal/token"
	"skerry/internal/wire"
	"skerry/tests/harness"
)

// The outcomes of a question, beside HTTP's statuses.
const (
	answered    = "answered"
	refused     = "refused"
	unreachable = "unreachable"
	notAsked    = ""
)

// holding is the credentials that a caller has.
type holding int

const (
	noCredentials holding = iota
	agentKeys
	podToken
)

// outcomes are what each kind of credentials gets.
type outcomes [3]string

// probe is one request to a listener.
type probe struct {
	scheme, path string
	want         outcomes
	// agentPath, if set, is an agent's form of the request.
	agentPath string
	// accepted, if set, judges a reply that is not HTTP.
	accepted func([]byte) bool
}

// probes has the requests for each listener of docs/security.md.
func (e *exposure) probes(t *testing.T) map[string][]probe {
	all := func(outcome string) outcomes { return outcomes{outcome, outcome, outcome} }
	https := func(path string, want outcomes) probe { return probe{scheme: "https", path: path, want: want} }
	plain := func(path string, want outcomes) probe { return probe{scheme: "http", path: path, want: want} }
	byRBAC, forMembers, forNodes := outcomes{"401", "403", "403"}, outcomes{"401", "200", "401"}, outcomes{refused, "200", refused}
	controller := []probe{https("/healthz", all("200")), https("/metrics", all("403")), https("/configz", all("403"))}
	etcd := []probe{https("/version", all(refused)), plain("/version", all(refused))}
	overTCP, overUDP := e.gossipPings(t)
	query, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{
		{Name: dnsmessage.MustNewName(wire.ServerName + ".cluster.local."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET},
	}}).Pack()
	harness.Must(t, err)
	lookup := func(scheme string, message []byte) []probe {
		hasAddress := func(reply []byte) bool { return strings.HasSuffix(string(reply), "\x0a\x2b\x00\x01") }
		return []probe{{scheme: scheme, path: hexPath(message), want: all(answered), accepted: hasAddress}}
	}
	return map[string][]probe{
		"tcp *:6443": {
			https(wire.CARoute, all("200")), https(token.InstallerPath, all("200")),
			https("/version", outcomes{"401", "200", "200"}), https("/api/v1/secrets", byRBAC), https("/metrics", byRBAC),
			https(token.ReleasePath+"SHA256SUMS", forMembers), https(wire.DepotRoute, forMembers),
			https("/skerry/v1/images/offer?name=nonesuch", outcomes{"401", "404", "401"}),
			https(wire.PeerRoute+"?node=server", outcomes{"401", "101", "401"}),
			// The agent itself uses these two, and a second tunnel would end its own.
			https(wire.ClusterRoute, outcomes{"401", notAsked, "401"}), https(wire.TunnelRoute, outcomes{"401", notAsked, "401"}),
			https(wire.ServerRoute+"?name=new", all("401")), https(wire.ForwardRoute+"?node=edge", all("401")),
		},
		"tcp *:10250": {https("/pods", byRBAC), https("/logs/", byRBAC), https("/metrics", byRBAC), https("/configz", byRBAC)},
		"tcp *:7947": {
			https("/v1/ready", forNodes), https("/v1/relay", outcomes{refused, "101", refused}),
			https("/skerry/v1/images/offer?name="+harness.Image, forNodes),
		},
		"tcp *:7946": {overTCP},
		"udp *:7946": {overUDP},
		"tcp *:2379": etcd,
		"tcp *:2380": etcd,
		"tcp *:80":   {plain("/", all("404"))},
		"tcp *:443":  {https("/", all("404"))},
		"udp *:8472": nil, // VXLAN takes packets from anyone, as the page says, and never replies

		"tcp 203.0.113.53:10053": lookup("tcp", append([]byte{0, byte(len(query))}, query...)),
		"udp 203.0.113.53:10053": lookup("udp", query),

		"tcp 127.0.0.1:HUB":     {https("/api/v1/nodes", all("401")), https(wire.DepotRoute, all("401"))},
		"tcp 127.0.0.1:VIEW":    {https("/api/v1/pods", all("401"))},
		"tcp 127.0.0.1:STREAMS": {plain("/exec/guessed", all("404")), plain("/debug/pprof/", all("404"))},
		"tcp 127.0.0.1:10256":   {plain("/livez", all("200")), plain("/metrics", all("404"))},
		"tcp 127.0.0.1:10257":   controller,
		"tcp 127.0.0.1:10259":   controller,
	}
}

func hexPath(message []byte) string { return "/" + hex.EncodeToString(message) }

// gossipPings are memberlist's ping: in the clear, and under the agent's key.
func (e *exposure) gossipPings(t *testing.T) (overTCP, overUDP probe) {
	var membership struct{ Cluster wire.ClusterInfo }
	harness.Must(t, json.Unmarshal([]byte(e.edge.ReadFile(t, dataDir+"/agent/membership.json")), &membership))
	block, err := aes.NewCipher(membership.Cluster.GossipKey)
	harness.Must(t, err)
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	harness.Must(t, err)

	const version, ack, encrypted = 1, 2, 10
	ping := []byte("\x00\x81\xa5SeqNo\x01")
	header := binary.BigEndian.AppendUint32([]byte{encrypted}, uint32(1+len(ping)+gcm.Overhead()))
	sealed := func(header []byte) string {
		return hexPath(slices.Concat(header, []byte{version}, gcm.Seal(nil, nil, ping, header)))
	}
	// A stream that is refused gets a reply too: an error, under the key.
	isAck := func(reply []byte) bool {
		if len(reply) <= len(header) {
			return false
		}
		plain, err := gcm.Open(nil, nil, reply[len(header)+1:], reply[:len(header)])
		return err != nil || plain[0] == ack
	}
	want := outcomes{refused, answered, refused}
	return probe{"tcp", hexPath(ping), want, sealed(header), isAck}, probe{"udp", hexPath(ping), want, sealed(nil), func([]byte) bool { return true }}
}

// origin is where a caller is, and what it holds.
type origin struct {
	name  string
	holds holding
	// onNode is true in the node's pods too, which may not share its loopback.
	onNode, onLoopback bool
	workload           func(args ...string) (string, error)
}

func (e *exposure) callers(node *harness.Host) []origin {
	on := func(h *harness.Host) func(...string) (string, error) {
		return func(args ...string) (string, error) { return h.Try("workload", args...) }
	}
	in := func(pod string) func(...string) (string, error) {
		return func(args ...string) (string, error) { return e.Exec(pod, args...) }
	}
	return []origin{
		{"from the LAN with nothing", noCredentials, false, false, on(e.outsider)},
		{"from the LAN as an agent", agentKeys, false, false, on(e.outsider)},
		{"from the host with nothing", noCredentials, true, true, on(node)},
		{"from the host as an agent", agentKeys, true, true, on(node)},
		{"from a pod", podToken, true, false, in(node.Name)},
		{"from a pod on the host's network", podToken, true, true, in(node.Name + "-host")},
	}
}

type question struct {
	about, url, want string
	accepted         func([]byte) bool
}

// question returns none if the probe is not for this caller.
func (o origin) question(node *harness.Host, l listener, p probe) []question {
	q, to := question{about: l.name, want: p.want[o.holds], accepted: p.accepted}, l.AddrPort
	if q.want == notAsked {
		return nil
	}
	if to.Addr().IsUnspecified() || to.Addr().IsLoopback() && !o.onLoopback {
		to = netip.AddrPortFrom(netip.MustParseAddr(node.IP), to.Port())
	}
	if l.Addr().IsLoopback() && !o.onLoopback || l.Addr().String() == wire.DNSAddress && !o.onNode {
		q.want = map[string]string{"tcp": unreachable, "udp": refused}[l.network]
	}
	if o.holds == agentKeys && p.agentPath != "" {
		p.path = p.agentPath
	}
	q.url = p.scheme + "://" + to.String() + p.path
	return []question{q}
}

func (o origin) ask(questions []question) error {
	args := []string{"ask", map[holding]string{
		noCredentials: "/nowhere", agentKeys: stolenDir, podToken: "/var/run/secrets/kubernetes.io/serviceaccount",
	}[o.holds]}
	for _, q := range questions {
		args = append(args, q.url)
	}
	out, err := o.workload(args...)
	got := strings.Fields(out)
	if err != nil || len(got) != len(questions) {
		return fmt.Errorf("%d answers to %d questions: %w", len(got), len(questions), err)
	}
	for i, q := range questions {
		if reply, notHex := hex.DecodeString(got[i]); notHex == nil && q.accepted != nil {
			got[i] = map[bool]string{true: answered, false: refused}[q.accepted(reply)]
		}
		if got[i] != q.want {
			err = errors.Join(err, fmt.Errorf("%s: %s gave %s, want %s", q.about, q.url, got[i], q.want))
		}
	}
	return err
}
