package cluster

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/internal/certs"
	"skerry/internal/wire"
	"skerry/tests/harness"
)

// recorder is a stand-in server that remembers what it was asked.
type recorder struct {
	mu       sync.Mutex
	requests []string
}

func (r *recorder) all() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

func (r *recorder) text() string { return strings.Join(r.all(), "\n") }

// serveInHost serves until the test ends, with TLS if there is a certificate.
func serveInHost(t *testing.T, h *harness.Host, address string, cert *tls.Certificate, handler http.HandlerFunc) *recorder {
	t.Helper()
	var listener net.Listener
	harness.Must(t, h.Do(func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	}))
	if cert != nil {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{*cert}})
	}
	seen := &recorder{}
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen.mu.Lock()
		seen.requests = append(seen.requests, strings.TrimSpace(fmt.Sprintln(r.Method, r.RequestURI, r.Header.Get("Authorization"))))
		seen.mu.Unlock()
		handler(w, r)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { harness.Must(t, server.Close()) })
	return seen
}

// applicant talks to a server as a node does, but says whatever the test wants.
type applicant struct {
	config     *rest.Config
	key        crypto.Signer
	kubernetes string
}

// newApplicant has a key of its own, and no certificate.
func newApplicant(t *testing.T, c *harness.Cluster, from *harness.Host) applicant {
	t.Helper()
	version, err := c.Client.Discovery().ServerVersion()
	harness.Must(t, err)
	key, err := certs.GenerateKey()
	harness.Must(t, err)
	config := rest.AnonymousClientConfig(c.Config)
	config.Host, config.Dial, config.Timeout = c.URL(), from.DialContext, 0
	return applicant{config: config, key: key, kubernetes: version.GitVersion}
}

// copyOfAgent holds the credentials that the agent has now.
func copyOfAgent(t *testing.T, c *harness.Cluster, h *harness.Host) applicant {
	t.Helper()
	const client = certs.Pair(dataDir + "/agent/tls/client")
	a := newApplicant(t, c, h)
	a.config.CertData, a.config.KeyData = []byte(h.ReadFile(t, client.Cert())), []byte(h.ReadFile(t, client.Key()))
	key, err := certs.ReadKey(h.Path(client.Key()))
	harness.Must(t, err)
	a.key = key
	return a
}

func (a applicant) api(t *testing.T) kubernetes.Interface {
	t.Helper()
	client, err := kubernetes.NewForConfig(a.config)
	harness.Must(t, err)
	return client
}

// join asks for a name's certificates, both for the caller's key. The secret may be empty.
func (a applicant) join(ctx context.Context, name, secret string) (issued wire.NodeCredentials, err error) {
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, a.key)
	if err != nil {
		return issued, err
	}
	body, err := json.Marshal(wire.NodeRequest{Name: name, ClientCSR: csr, ServingCSR: csr})
	if err != nil {
		return issued, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.config.Host+wire.JoinRoute, bytes.NewReader(body))
	if err != nil {
		return issued, err
	}
	req.Close = true
	req.Header.Set(wire.ProtocolHeader, wire.Protocol)
	req.Header.Set(wire.KubernetesHeader, a.kubernetes)
	if secret != "" {
		req.SetBasicAuth("node", secret)
	}
	client, err := rest.HTTPClientFor(a.config)
	if err != nil {
		return issued, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return issued, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusOK {
		return issued, json.NewDecoder(resp.Body).Decode(&issued)
	}
	text, _ := io.ReadAll(resp.Body) // the status says enough without it
	return issued, fmt.Errorf("%s: %s", resp.Status, text)
}

// secretOf returns the part of a full token that must stay secret.
func secretOf(token string) string { return token[strings.LastIndex(token, ":")+1:] }

// expectAgentRefusal starts an agent that must give up for good, and say why.
func expectAgentRefusal(t *testing.T, h *harness.Host, flags []string, parts ...string) {
	t.Helper()
	expectGivesUp(t, h.Start(t, "skerry", append([]string{"agent"}, flags...)...), parts...)
}
