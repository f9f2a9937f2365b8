package cluster

import (
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/internal/paths"
	"skerry/internal/wire"
	"skerry/tests/harness"
)

// stolenDir is where each host has a copy of the agent's credentials.
const stolenDir = "/var/tmp/agent"

// exposure is a server, an agent, and a machine on their LAN that is no node.
type exposure struct {
	*harness.Cluster
	edge     *harness.Agent
	outsider *harness.Host
}

func TestListeners(t *testing.T) {
	t.Parallel()
	server := harness.NewHost(t)
	server.Run(t, "install", "--directory", "--mode=755", dataDir+"/server/db/snapshots") // as a person would
	e := startExposure(t, server)
	for _, h := range []*harness.Host{e.Host, e.edge.Host} {
		t.Run("listeners of "+h.Name, func(t *testing.T) { e.checkListeners(t, h) })
		t.Run("files of "+h.Name, func(t *testing.T) { checkFileAccess(t, h) })
	}
	t.Run("CIS benchmark", func(t *testing.T) { checkBenchmark(t, e.Cluster, e.edge.Host) })
	t.Run("custom DNS reads only its own files", e.checkDNSFiles)
	t.Run("the peer port ends with the Node", e.checkPeerRevocation)
}

func TestFaultsListenersWithEtcd(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	// A user's own admission file knows nothing of Skerry's limit on events.
	const admission = "/etc/admission.yaml"
	h := harness.NewHost(t)
	h.WriteFile(t, admission, "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\n", 0o600)
	e := startExposure(t, h, "--cluster-init", "--kube-apiserver-arg=admission-control-config-file="+admission)
	e.checkListeners(t, h, "tcp *:2379", "tcp *:2380")
	checkFileAccess(t, h)
}

func startExposure(t *testing.T, h *harness.Host, flags ...string) *exposure {
	c := harness.StartCluster(t, h, flags...)
	e := &exposure{Cluster: c, edge: c.AddAgent(t, c.LAN.NewHost(t, "edge")), outsider: c.LAN.NewHost(t, "outsider")}
	for _, h := range []*harness.Host{c.Host, e.edge.Host, e.outsider} {
		for _, file := range []string{"/client.crt", "/client.key"} {
			h.WriteFile(t, stolenDir+file, e.edge.ReadFile(t, dataDir+"/agent/tls"+file), 0o600)
		}
	}
	c.Kubectl(t, "create", "ingress", "web", "--rule=shop.test/*=web:80,tls")
	for _, node := range []string{c.Name, e.edge.Name} {
		c.CreatePod(t, harness.PodOn(node, node, "serve"))
		// It must open no port of its own on the node.
		onHost := harness.PodOn(node, node+"-host", "echo")
		onHost.Spec.HostNetwork, onHost.Spec.Containers[0].Stdin = true, true
		c.CreatePod(t, onHost)
	}
	for _, pod := range []string{c.Name, c.Name + "-host", e.edge.Name, e.edge.Name + "-host"} {
		c.WaitForPod(t, pod, "to be ready", harness.IsReady)
	}
	return e
}

// onSecurityPage returns the code spans that match in the tables of docs/security.md.
func onSecurityPage(t *testing.T, pattern string) (spans []string) {
	page, err := os.ReadFile(harness.InRepository("docs/security.md"))
	harness.Must(t, err)
	for _, row := range regexp.MustCompile(`(?m)^\|.*`).FindAllString(string(page), -1) {
		for _, match := range regexp.MustCompile("`("+pattern+")`").FindAllStringSubmatch(row, -1) {
			spans = append(spans, match[1])
		}
	}
	return spans
}

// listener is a TCP or UDP port of a host.
type listener struct {
	network string
	netip.AddrPort
	// name is how docs/security.md writes it.
	name string
}

// portsOf reads a host's listeners from its /proc.
func portsOf(t *testing.T, h *harness.Host) (all []listener) {
	const listening, unconnected = "0A", "07"
	chosen := map[string]string{}
	for name, file := range map[string]string{"HUB": paths.NodeKubeconfig, "VIEW": paths.LocalKubeconfig} {
		config, err := clientcmd.RESTConfigFromKubeConfig([]byte(h.ReadFile(t, file)))
		harness.Must(t, err)
		chosen["tcp "+strings.TrimPrefix(config.Host, "https://")] = "tcp 127.0.0.1:" + name
	}
	for table, state := range map[string]string{"tcp": listening, "tcp6": listening, "udp": unconnected, "udp6": unconnected} {
		if !h.Exists("/proc/1/net/" + table) { // a kernel with no IPv6
			continue
		}
		for line := range strings.Lines(h.ReadFile(t, "/proc/1/net/"+table)) {
			if fields := strings.Fields(line); fields[3] == state {
				l := listener{network: table[:3], AddrPort: parseProcAddress(t, fields[1])}
				if l.name = l.network + " " + l.String(); l.Addr().IsUnspecified() {
					l.name = fmt.Sprintf("%s *:%d", l.network, l.Port())
				} else if chosen[l.name] != "" {
					l.name = chosen[l.name]
				}
				all = append(all, l)
			}
		}
	}
	// containerd tells nobody its port. Any second one like it stays unlisted.
	if i := slices.IndexFunc(all, func(l listener) bool { return l.name == "tcp 127.0.0.1:"+fmt.Sprint(l.Port()) && l.Port() >= 32768 }); i >= 0 {
		all[i].name = "tcp 127.0.0.1:STREAMS"
	}
	return all
}

// parseProcAddress reads HEX:HEX, whose address is words in the machine's byte order.
func parseProcAddress(t *testing.T, text string) netip.AddrPort {
	address, port, _ := strings.Cut(text, ":")
	raw, errAddress := hex.DecodeString(address)
	number, errPort := strconv.ParseUint(port, 16, 16)
	harness.Must(t, errors.Join(errAddress, errPort))
	for word := range slices.Chunk(raw, 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	ip, _ := netip.AddrFromSlice(raw)
	return netip.AddrPortFrom(ip.Unmap(), uint16(number))
}

// socketsOf lists the names under which a host's Unix sockets were bound.
func socketsOf(t *testing.T, h *harness.Host) (names []string) {
	const accepting, datagram = "00010000", "0002"
	for line := range strings.Lines(h.ReadFile(t, "/proc/1/net/unix")) {
		if fields := strings.Fields(line); len(fields) > 7 && (fields[3] == accepting || fields[4] == datagram) {
			names = append(names, strings.Replace(strings.TrimSuffix(fields[7], ".new"), "/var/run/", "/run/", 1))
		}
	}
	return names
}

// checkListeners wants some ports beside those that every node has.
func (e *exposure) checkListeners(t *testing.T, h *harness.Host, also ...string) {
	var ports []listener
	harness.Eventually(t, "the ports that open late", func() error {
		ports = portsOf(t, h)
		return harness.Contains(fmt.Sprintf("%#v", ports), append(also, "tcp *:80", "tcp *:443", "tcp *:7946", "tcp *:7947", "udp *:8472", ":HUB")...)
	})
	listed, probes := onSecurityPage(t, `(?:tcp|udp) \S+?`), e.probes(t)
	for _, l := range ports {
		if !slices.Contains(listed, l.name) {
			t.Errorf("docs/security.md does not list %s", l.name)
		}
		if _, known := probes[l.name]; !known {
			t.Errorf("nothing checks %s", l.name)
		}
	}
	sockets := checkSockets(t, h)
	e.outsider.Run(t, "ip", "route", "replace", wire.DNSAddress, "via", h.IP)
	for _, from := range e.callers(h) {
		t.Run(from.name, func(t *testing.T) {
			var questions []question
			for _, l := range ports {
				for _, p := range probes[l.name] {
					questions = append(questions, from.question(h, l, p)...)
				}
			}
			if from.holds == podToken {
				for _, socket := range sockets {
					questions = append(questions, question{about: socket, url: "unix://" + socket, want: unreachable})
				}
			}
			harness.Eventually(t, "the answers that the page promises", func() error { return from.ask(questions) })
		})
	}
}

// checkSockets returns the sockets' paths. Some are renamed once they are bound.
func checkSockets(t *testing.T, h *harness.Host) (sockets []string) {
	patterns := onSecurityPage(t, `unix \S+?`)
	for _, name := range socketsOf(t, h) {
		i := slices.IndexFunc(patterns, func(pattern string) bool { return matches(pattern, "unix "+name) })
		if i < 0 {
			t.Errorf("docs/security.md does not list unix %s", name)
			continue
		}
		found := strings.Fields(h.Run(t, "sh", "-c", `find $0 -maxdepth 0 -type s`, strings.TrimPrefix(patterns[i], "unix ")))
		if len(found) == 0 {
			t.Errorf("%s has no file", name)
		}
		sockets = append(sockets, found...)
	}
	if !slices.Contains(sockets, paths.NodeSocket) {
		t.Errorf("the node's own socket is not among %q", sockets)
	}
	const writable = `for socket; do if test -w "$socket"; then echo "$socket"; fi; done`
	if open := h.Run(t, "setpriv", append([]string{"--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c", writable, "sh"}, sockets...)...); open != "" {
		t.Errorf("other users can connect to:\n%s", open)
	}
	return sockets
}

func matches(pattern, name string) bool {
	ok, _ := filepath.Match(pattern, name) // a bad pattern lists nothing
	return ok
}

func (e *exposure) checkDNSFiles(t *testing.T) {
	system := *e.Cluster
	system.Namespace = "kube-system"
	use := func(file string) {
		e.edge.WriteFile(t, file, "192.0.2.201 "+filepath.Base(file)+".test\n", 0o600)
		system.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {a.server: "test {\n hosts %s\n}"}}`, wire.CustomDNS, file))
	}
	use("/etc/coredns/public")
	expectInPod(t, e.Cluster, "edge", "192.0.2.201", "lookup", "public.test.")
	use("/var/private")
	harness.Eventually(t, "status to name the file", func() error {
		status, err := e.edge.Status()
		return errors.Join(err, harness.Contains(status.Component("dns").Cause, `may not read "/var/private"`))
	})
	_, err := e.Exec("edge", "lookup", "private.test.")
	expectError(t, err, "lookup private.test")
	expectInPod(t, e.Cluster, "edge", "192.0.2.201", "lookup", "public.test.")
}

func (e *exposure) checkPeerRevocation(t *testing.T) {
	// Each client keeps its connection open.
	client := func(h *harness.Host, dir string) func() error {
		pair, err := tls.LoadX509KeyPair(h.Path(dir+"/client.crt"), h.Path(dir+"/client.key"))
		harness.Must(t, err)
		web := &http.Client{Timeout: harness.Patience, Transport: &http.Transport{
			DialContext: e.outsider.DialContext, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{pair}},
		}}
		t.Cleanup(web.CloseIdleConnections)
		return func() error {
			resp, err := web.Head(fmt.Sprintf("https://%s:%d/v1/ready", e.IP, wire.PeerPort))
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
	}
	expectRefused := func(who string, call func() error) {
		harness.Eventually(t, who+" to be refused", func() error {
			err := call()
			if err == nil {
				return errors.New("it is served")
			}
			return harness.Contains(err.Error(), "bad certificate")
		})
	}
	connected := client(e.outsider, stolenDir)
	harness.Must(t, connected())
	e.edge.Process.Stop(t)
	e.Kubectl(t, "delete", "node", "edge")
	expectRefused("a caller that was connected", connected)

	e.AddAgent(t, e.edge.Host)
	harness.Eventually(t, "the name's new holder to be served", client(e.edge.Host, dataDir+"/agent/tls"))
	e.WaitForNode(t, "edge", "to name its key", func(n *corev1.Node) bool { return n.Annotations["skerry.internal/client-key"] != "" })
	expectRefused("the name's old holder", client(e.outsider, stolenDir))
	harness.Must(t, client(e.edge.Host, dataDir+"/agent/tls")())
}
