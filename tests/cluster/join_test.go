package cluster

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"testing"

	"skerry/internal/certs"
	"skerry/internal/wire"
	"skerry/tests/harness"
)

const wrongToken = "the server does not accept the token"

// joiner runs one new agent after another on a host, each only until it has joined.
type joiner struct {
	c     *harness.Cluster
	host  *harness.Host
	count int
}

// flags give the agent a new name and an empty data directory. Later flags win.
func (j *joiner) flags(more ...string) []string {
	j.count++
	name := fmt.Sprint("joiner-", j.count)
	return append([]string{"--server", j.c.URL(), "--node-name", name, "--data-dir", "/var/lib/" + name}, more...)
}

func (j *joiner) joins(t *testing.T, flags ...string) (log string) {
	t.Helper()
	agent := j.host.Start(t, "skerry", append([]string{"agent"}, j.flags(flags...)...)...)
	agent.WaitForLog(t, "Joined the cluster")
	agent.Stop(t)
	return agent.Log(t)
}

func (j *joiner) isRefused(t *testing.T, cause string, flags ...string) {
	t.Helper()
	expectAgentRefusal(t, j.host, j.flags(flags...), cause)
}

func TestJoin(t *testing.T) {
	t.Parallel()
	const password, agentPassword = "first-server-password", "password-for-agents"
	serverFlags := []string{"--disable-agent", "--token", password, "--agent-token=" + agentPassword}
	server := harness.NewHost(t)

	// This agent comes before its server.
	edge := server.LAN.NewHost(t, "edge").StartAgent(t, "--server", "https://"+server.IP+":6443", "-t", password, "--debug")
	edge.Process.WaitForLog(t, "cannot reach the server at "+server.IP+":6443")
	status, err := edge.Status()
	harness.Must(t, err)
	expectText(t, status.Component("join").Cause, "cannot reach the server", "connection refused")
	c := harness.StartCluster(t, server, serverFlags...)
	edge.Process.WaitForLog(t, harness.ReadyLine)
	c.WaitForNode(t, "edge", "to be ready", harness.IsNodeReady)

	j := &joiner{c: c, host: c.LAN.NewHost(t, "joiner")}
	t.Run("full, short and agent tokens", func(t *testing.T) {
		const unchecked = "taken on trust"
		if log := j.joins(t, "--token", c.Token(t)); strings.Contains(log, unchecked) {
			t.Error("a full token did not check the server")
		}
		expectText(t, j.joins(t, "--token", password), unchecked)
		agentToken := c.ReadFile(t, dataDir+"/server/agent-token")
		expectText(t, agentToken, "::node:"+agentPassword)
		j.host.WriteFile(t, "/etc/token", agentToken, 0o600)
		j.joins(t, "--token-file", "/etc/token")
		_, err := c.Try("skerry", "token", "rotate", "--token", agentPassword)
		expectError(t, err, "not the current server token")
	})
	t.Run("bootstrap tokens", func(t *testing.T) { checkBootstrapTokens(t, j) })
	t.Run("refusals", func(t *testing.T) { checkJoinRefusals(t, j) })
	t.Run("impostors", func(t *testing.T) { checkImpostors(t, j) })
	t.Run("secrets stay put", func(t *testing.T) {
		for h, process := range map[*harness.Host]*harness.Process{server: c.Server, edge.Host: edge.Process} {
			shown := process.Log(t) + h.Run(t, "sh", "-c", "cat /proc/[0-9]*/cmdline || true")
			expectText(t, shown, "\x00"+strings.Repeat("*", len(password))+"\x00")
			if strings.Contains(shown, password) || strings.Contains(shown, agentPassword) {
				t.Errorf("a token is in the log or the process list of %s", h.Name)
			}
		}
		key, _ := pem.Decode([]byte(edge.ReadFile(t, dataDir+"/agent/tls/client.key")))
		keyLine := strings.Split(string(pem.EncodeToMemory(key)), "\n")[1]
		walkFiles(t, server, dataDir+"/server", func(path string, info fs.FileInfo, data []byte) {
			if text := string(data); strings.Contains(text, keyLine) || strings.Contains(text, string(key.Bytes)) {
				t.Errorf("the server's %s holds the agent's key", path)
			} else if strings.Contains(text, password) && info.Mode()&0o077 != 0 {
				t.Errorf("%s holds the token, and has mode %s", path, info.Mode())
			}
		})
	})

	old := c.Token(t)
	fresh := strings.TrimSpace(c.Run(t, "skerry", "token", "rotate"))
	checkRotated := func(t *testing.T) {
		if stored := c.Token(t); stored != fresh || fresh == old {
			t.Errorf("the token was %s, rotate printed %s, and the file holds %s", old, fresh, stored)
		}
		j.isRefused(t, wrongToken, "--token", old)
		j.joins(t, "--token", fresh)
		edge.WaitForLink(t, true)
	}
	t.Run("rotation", checkRotated)
	c.Server.Stop(t)
	expectRefusal(t, server, []string{"--disable-agent", "--token", "another"}, "not this cluster's token")
	c = harness.StartCluster(t, server, serverFlags...)
	t.Run("a restart with the retired token", func(t *testing.T) {
		expectText(t, c.Server.Log(t), "rotated away")
		checkRotated(t)
	})
	t.Run("a joined agent needs no flags", func(t *testing.T) {
		edge.Process.Stop(t)
		edge.StartAgent(t).Process.WaitForLog(t, harness.ReadyLine)
		edge.WaitForLink(t, true)
		c.RunPod(t, harness.PodOn("edge", "web", "serve"))
	})
	t.Run("rate limit", func(t *testing.T) { checkJoinRateLimit(t, j) })
}

func checkBootstrapTokens(t *testing.T, j *joiner) {
	token := func(args ...string) string {
		return strings.TrimSpace(j.c.Run(t, "skerry", append([]string{"token"}, args...)...))
	}
	brief, lasting := token("create", "--ttl=2s"), token("create", "--description=for the harbour")
	id, secret, _ := strings.Cut(secretOf(lasting), ".")
	list := token("list")
	expectText(t, list, id, "for the harbour")
	if strings.Contains(list+token("list", "-o", "json"), secret) {
		t.Error("the list shows a token's secret")
	}
	j.joins(t, "--token", lasting)
	j.joins(t, "--token", secretOf(lasting))
	j.isRefused(t, wrongToken, "--token", id+".0123456789abcdef")
	j.isRefused(t, wrongToken, "--token", token("create", "--usages=signing"))

	bearer := newApplicant(t, j.c, j.host)
	bearer.config.BearerToken = secretOf(lasting)
	_, err := bearer.api(t).Discovery().ServerVersion()
	expectError(t, err, "provide credentials")

	token("delete", id)
	j.isRefused(t, wrongToken, "--token", lasting)
	harness.Eventually(t, "the brief token to expire", func() error {
		if list := token("list"); strings.Contains(list, secretOf(brief)[:6]) || strings.Contains(list, id) {
			return errors.New(list)
		}
		return nil
	})
	j.isRefused(t, wrongToken, "--token", brief)
}

func checkJoinRefusals(t *testing.T, j *joiner) {
	token := j.c.Token(t)
	j.isRefused(t, wrongToken, "--token", token+"x")
	j.isRefused(t, "has not joined a cluster")
	j.isRefused(t, "is not the one that the token pins", "--token", "K10"+strings.Repeat("0", 64)+"::server:"+secretOf(token))
	j.isRefused(t, `the node name "edge" is taken by another machine`, "--token", token, "--node-name", "edge")
	j.isRefused(t, `the node name "server" is taken by a server`, "--token", token, "--node-name", "server")

	for version, want := range map[string]string{"v1.999.0": "upgrade the server first", "v1.20.0": "upgrade the node"} {
		other := newApplicant(t, j.c, j.host)
		other.kubernetes = version
		_, err := other.join(t.Context(), "other", secretOf(token))
		expectError(t, err, "incompatible", want)
	}
	serveInHost(t, j.host, "127.0.0.1:7000", selfSigned(t), func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(wire.ProtocolHeader, "99") })
	j.isRefused(t, "the server's version is incompatible", "--token", token, "--server", "https://127.0.0.1:7000")
	serveInHost(t, j.host, "127.0.0.1:7001", selfSigned(t), http.NotFound)
	j.isRefused(t, "it is not a Skerry server", "--token", token, "--server", "https://127.0.0.1:7001")
}

func selfSigned(t *testing.T) *tls.Certificate {
	t.Helper()
	key, err := certs.GenerateKey()
	harness.Must(t, err)
	cert, err := certs.SelfSigned(certs.Leaf{User: "other", Hosts: []string{wire.ServerName, "127.0.0.1"}}, key)
	harness.Must(t, err)
	return cert
}

// checkImpostors offers an agent servers that are not its own. None may get the token.
func checkImpostors(t *testing.T, j *joiner) {
	// A node chooses its name, and so what its serving certificate says.
	node := newApplicant(t, j.c, j.host)
	issued, err := node.join(t.Context(), wire.ServerName, secretOf(j.c.Token(t)))
	harness.Must(t, err)
	serving, _ := pem.Decode([]byte(issued.ServingCert))
	other := selfSigned(t)

	for name, impostor := range map[string]struct {
		cert      *tls.Certificate
		ca, cause string
	}{
		"another CA":            {other, string(certs.Encode(other.Leaf)), "is not the one that the token pins"},
		"a copy of the CA file": {other, issued.ServerCA, "not from this cluster's CA"},
		"a node's certificate":  {&tls.Certificate{Certificate: [][]byte{serving.Bytes}, PrivateKey: node.key}, issued.ServerCA, "not from this cluster's CA"},
	} {
		t.Run(name, func(t *testing.T) {
			seen := serveInHost(t, j.host, "127.0.0.1:7000", impostor.cert, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set(wire.ProtocolHeader, wire.Protocol)
				_, _ = io.WriteString(w, impostor.ca)
			})
			j.isRefused(t, impostor.cause, "--token", j.c.Token(t), "--server", "https://127.0.0.1:7000")
			pin, _, _ := strings.Cut(strings.TrimPrefix(j.c.Token(t), "K10"), "::") // the hash of a public file
			if got := seen.text(); got != "GET "+wire.CARoute+"?pin="+pin {
				t.Errorf("the impostor was sent:\n%s", got)
			}
		})
	}
}

// checkJoinRateLimit has a crowd with wrong tokens share an address with a good agent.
func checkJoinRateLimit(t *testing.T, j *joiner) {
	const crowd = 60
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	guesser, limited := newApplicant(t, j.c, j.host), make(chan error, crowd)
	for i := range crowd {
		wg.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				if _, err := guesser.join(ctx, "guesser", fmt.Sprint("guess-", i, "-", n)); !strings.Contains(fmt.Sprint(err), wrongToken) {
					select {
					case limited <- err:
					default:
					}
				}
			}
		})
	}
	harness.Eventually(t, "a guess to be turned away unchecked", func() error {
		if len(limited) == 0 {
			return errors.New("every answer was that the token is wrong")
		}
		return nil
	})
	expectError(t, <-limited, "429", "too many failed joins")
	for _, token := range []string{j.c.Token(t), j.c.Run(t, "skerry", "token", "create")} {
		if log := j.joins(t, "--token", token); strings.Contains(log, "too many") {
			t.Errorf("a good token was held up:\n%s", log)
		}
	}
}
