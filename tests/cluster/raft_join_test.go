package cluster

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/wire"
	"skerry/tests/harness"
)

func TestControlRaftJoins(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	const agentToken = "only-for-agents"
	shared := []string{"--disable-agent", "--agent-token", agentToken}
	lan := harness.NewNetwork(t)
	first := harness.StartCluster(t, lan.NewHost(t, "server1"), shared...)
	second, third := lan.NewHost(t, "server2"), lan.NewHost(t, "server3")
	// Later flags override earlier ones.
	joining := func(flags ...string) []string { return slices.Concat(first.JoinFlags(t), shared, flags) }

	t.Run("a server on SQLite takes no other", func(t *testing.T) {
		expectServerRefusal(t, second, joining(), "server1 keeps its data in SQLite", "--cluster-init")
	})
	first.Server.Stop(t)
	t.Run("a server with data joins no other", func(t *testing.T) {
		expectServerRefusal(t, first.Host, joining("--server", "https://"+second.IP+":6443"), "has a cluster of its own")
	})
	first = harness.StartCluster(t, first.Host, append(shared, "--cluster-init")...)
	_, err := newApplicant(t, first, third).join(t.Context(), "edge", agentToken)
	harness.Must(t, err)

	pin, _, _ := strings.Cut(first.Token(t), "::")
	bootstrap := strings.TrimSpace(first.Run(t, "skerry", "token", "create"))
	for _, refusal := range []struct {
		name         string
		flags, parts []string
	}{
		{"no token", []string{"--token", ""}, []string{"token"}},
		{"the agent token", []string{"--token", agentToken}, []string{"not the server token"}},
		{"a bootstrap token", []string{"--token", bootstrap}, []string{"token"}},
		{"a wrong token", []string{"--token", pin + "::server:wrong"}, []string{"not the server token"}},
		{"another CA", []string{"--token", "K10" + strings.Repeat("0", 64) + "::server:" + secretOf(first.Token(t))}, []string{"not the one that the token pins", "was not sent"}},
		{"other settings", []string{"--cluster-cidr=10.50.0.0/16", "--cluster-domain=other.local", "--flannel-backend=host-gw"},
			[]string{"server1", "--cluster-cidr=10.42.0.0/16, --cluster-domain=cluster.local, --flannel-backend=vxlan"}},
		{"another agent token", []string{"--agent-token", "another"}, []string{"the same --agent-token"}},
		{"a server's name", []string{"--node-name", "server1"}, []string{`"server1" is taken`}},
		{"an agent's name", []string{"--node-name", "edge"}, []string{`"edge" is taken`}},
	} {
		t.Run("refuses "+refusal.name, func(t *testing.T) {
			expectServerRefusal(t, second, joining(refusal.flags...), refusal.parts...)
			first.WaitForMembers(t, "server1")
			if second.Exists(dataDir + "/server/keys.json") {
				t.Error("the refused server kept keys")
			}
		})
	}
	t.Run("refuses an agent with a server's name", func(t *testing.T) {
		expectAgentRefusal(t, third, append(first.JoinFlags(t), "--node-name", "server1"), `"server1" is taken by a server`)
	})

	// Both were refused before, and now join at once.
	servers, written := []*harness.Cluster{first}, raftWrites{}
	var started []*harness.Process
	for _, h := range []*harness.Host{second, third} {
		h.Run(t, "nft", "add table ip block; add chain ip block out { type filter hook output priority 0; }; add rule ip block out tcp dport 2380 reject with tcp reset")
		started = append(started, h.Start(t, "skerry", append([]string{"server"}, joining()...)...))
	}
	t.Run("a server that has not caught up has no vote", func(t *testing.T) {
		for _, h := range []*harness.Host{second, third} {
			waitForMember(t, first, "", "to be a learner", func(m harness.Member) bool { return m.Learner && m.PeerURL == "https://"+h.IP+":2380" })
			waitForStoreTrouble(t, h, "cannot join etcd", "2380")
		}
		written.add(t, first, 5)
	})
	for _, h := range []*harness.Host{second, third} {
		h.Run(t, "nft", "delete table ip block")
	}
	servers = append(servers, harness.Connect(t, second, started[0]), harness.Connect(t, third, started[1]))
	first.WaitForMembers(t, raftNames...)
	written.expect(t, servers[2])

	t.Run("etcd's files hold no key in plain", func(t *testing.T) { expectNoKeysInEtcd(t, servers[1], agentToken) })
	t.Run("etcd and the forward route want a server's certificate", func(t *testing.T) { expectOnlyServersAdmitted(t, first, second) })
	t.Run("a new token reaches a server that was down", func(t *testing.T) {
		flags, old := joining(), first.Token(t)
		servers[2].Server.Stop(t)
		written.add(t, servers[1], 1)
		servers[1].Run(t, "skerry", "token", "rotate")
		rotated := servers[1].Token(t)
		if rotated == old {
			t.Fatal("the token is as it was")
		}
		servers[2] = harness.StartCluster(t, third, flags...)
		for _, c := range servers {
			harness.Eventually(t, c.Name+" to have the new token", func() error { return harness.Contains(c.Token(t), rotated) })
		}
		expectServerRefusal(t, lan.NewHost(t, "server4"), joining("--server", servers[2].URL(), "--token", old), "not the server token")
	})
	t.Run("a server that has lost its datastore", func(t *testing.T) {
		servers[1].Server.Stop(t)
		second.Run(t, "rm", "-r", raftDB)
		expectServerRefusal(t, second, shared, "holds no datastore")
		expectServerRefusal(t, second, append(shared, "--cluster-init"), "holds no datastore")
		written.add(t, first, 1)
		servers[1] = harness.StartCluster(t, second, joining()...)
		first.WaitForMembers(t, raftNames...)
		written.expect(t, servers[1])
	})
	servers[2].Server.Stop(t)
	servers[2] = harness.StartCluster(t, third, append(shared, "--service-node-port-range=20000-21000")...)
	t.Run("status warns of settings that have come to differ", func(t *testing.T) {
		harness.Eventually(t, "the warning", func() error {
			status, _ := first.Status() // an empty one has no warning
			return harness.Contains(status.Component("keys").Cause, "server3", "--service-node-port-range=20000-21000")
		})
	})
	t.Run("a server with no node is removed by one of its name", func(t *testing.T) {
		nodes := first.Client.CoreV1().Nodes()
		_, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: third.Name}}, metav1.CreateOptions{})
		harness.Must(t, err)
		harness.Must(t, nodes.Delete(t.Context(), third.Name, metav1.DeleteOptions{}))
		expectGivesUp(t, servers[2].Server, "removed from its cluster")
		first.WaitForMembers(t, "server1", "server2")
	})
}

// expectServerRefusal starts a server that must give up for good, and say why.
func expectServerRefusal(t *testing.T, h *harness.Host, flags []string, parts ...string) {
	t.Helper()
	expectGivesUp(t, h.Start(t, "skerry", append([]string{"server"}, flags...)...), parts...)
}

func expectNoKeysInEtcd(t *testing.T, c *harness.Cluster, agentToken string) {
	const public, private = "a-value-of-a-ConfigMap", "a-value-of-a-Secret"
	c.Kubectl(t, "create", "secret", "generic", "private", "--from-literal=text="+private)
	c.Kubectl(t, "create", "configmap", "public", "--from-literal=text="+public)
	var ring struct {
		Token, ServiceKey string
		GossipKey         []byte
		CAs               map[string]struct{ Key string }
		Secrets           struct{ Active struct{ Secret []byte } }
	}
	harness.Must(t, json.Unmarshal([]byte(c.ReadFile(t, dataDir+"/server/keys.json")), &ring))
	firstLine := func(pem string) string { return strings.Split(pem, "\n")[1] }
	secrets := map[string]string{
		"a Secret": private, "the token": ring.Token, "the agent token": agentToken, "the service key": firstLine(ring.ServiceKey),
		"the gossip key": string(ring.GossipKey), "the key of Secrets": string(ring.Secrets.Active.Secret),
	}
	for name, ca := range ring.CAs {
		secrets["the key of "+name] = firstLine(ca.Key)
	}
	sawPublic := false
	walkFiles(t, c.Host, raftFolder, func(path string, _ fs.FileInfo, data []byte) {
		sawPublic = sawPublic || bytes.Contains(data, []byte(public))
		for name, secret := range secrets {
			if bytes.Contains(data, []byte(secret)) || bytes.Contains(data, []byte(base64.StdEncoding.EncodeToString([]byte(secret)))) {
				t.Errorf("%s holds %s", path, name)
			}
		}
	})
	if !sawPublic {
		t.Error("the search does not find even a ConfigMap")
	}
}

func expectOnlyServersAdmitted(t *testing.T, c *harness.Cluster, from *harness.Host) {
	get := func(certificate, port, path string) (string, error) {
		secure := &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if certificate == "" {
				return new(tls.Certificate), nil
			}
			files := c.Path(dataDir + "/server/tls/" + certificate)
			pair, err := tls.LoadX509KeyPair(files+".crt", files+".key")
			harness.Must(t, err)
			return &pair, nil
		}}
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+c.IP+":"+port+path, nil)
		harness.Must(t, err)
		req.Header.Set(wire.ProtocolHeader, wire.Protocol)
		resp, err := (&http.Transport{TLSClientConfig: secure, DialContext: from.DialContext, DisableKeepAlives: true}).RoundTrip(req)
		if err != nil {
			return "", err
		}
		defer func() { _ = resp.Body.Close() }()
		body, err := io.ReadAll(resp.Body)
		return fmt.Sprintln(resp.Status, string(body)), err
	}
	for port, page := range map[string][2]string{"2379": {"/metrics", "etcd_server_has_leader 1"}, "2380": {"/members", "server1"}} {
		answer, err := get("client-etcd", port, page[0])
		harness.Must(t, err)
		expectText(t, answer, page[1])
		for _, certificate := range []string{"", "client-admin"} {
			if answer, err := get(certificate, port, page[0]); err == nil {
				t.Errorf("port %s answers the certificate %q: %.100s", port, certificate, answer)
			}
		}
	}
	for certificate, want := range map[string]string{"": "401", "client-scheduler": "401", "client-etcd": "401", "client-skerry": "404"} {
		answer, err := get(certificate, "6443", wire.ForwardRoute+"?node=absent")
		if err != nil || !strings.HasPrefix(answer, want) {
			t.Errorf("the forward route answers the certificate %q with %s, %v; want %s", certificate, answer, err, want)
		}
	}
}
