package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

// ingressSite is a server, an agent, and a host outside that has the clients and the Service echo.
type ingressSite struct {
	*harness.Cluster
	edge         *harness.Agent
	outside      *harness.Host
	health       *grpchealth.Server
	certificates map[string][]byte
}

const ingressEcho = `
apiVersion: v1
kind: Service
metadata: {name: echo}
spec: {ports: [{name: web, port: 80}, {name: rpc, port: 81}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: echo, labels: {kubernetes.io/service-name: echo}}
addressType: IPv4
ports: [{name: web, port: 8080}, {name: rpc, port: 8081}]
endpoints: [{addresses: [%s]}]
`

func startIngressSite(t *testing.T) *ingressSite {
	h := harness.NewHost(t)
	s := &ingressSite{Cluster: harness.StartCluster(t, h, "--gateway-api"), outside: h.LAN.NewHost(t, "outside"), health: grpchealth.NewServer(), certificates: map[string][]byte{}}
	edge := h.LAN.NewHost(t, "edge")
	edge.AddWorkloadImages(t)
	edge.Sync(t)
	s.edge = s.AddAgent(t, edge)
	s.Apply(t, webDeployment+"---"+fmt.Sprintf(ingressEcho, s.outside.IP))
	for _, name := range []string{"one", "two", "gate", "unnamed"} {
		s.addCertificate(t, name)
	}

	mux := http.NewServeMux()
	mux.Handle("/socket", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "echo %s for %s; over %s", r.URL, r.Header.Get("X-Forwarded-For"), r.Header.Get("X-Forwarded-Proto"))
	})
	web, rpc := &http.Server{Handler: mux}, grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(rpc, s.health)
	for port, serve := range map[string]func(net.Listener) error{"8080": web.Serve, "8081": rpc.Serve} {
		listener, err := s.outside.Listen("tcp", ":"+port)
		harness.Must(t, err)
		go func() { _ = serve(listener) }()
	}
	t.Cleanup(func() {
		_ = web.Close()
		rpc.Stop()
	})
	return s
}

// addCertificate makes or replaces the Secret for NAME.test.
func (s *ingressSite) addCertificate(t *testing.T, name string) {
	chain, key, err := cert.GenerateSelfSignedCertKey(name+".test", nil, nil)
	harness.Must(t, err)
	s.certificates[name] = chain
	s.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}}", name, chain, key))
}

func (s *ingressSite) roots() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, chain := range s.certificates {
		pool.AppendCertsFromPEM(chain)
	}
	return pool
}

// client calls from outside, and finds every name at the node.
func (s *ingressSite) client(node *harness.Host) *http.Client {
	return &http.Client{Timeout: harness.Patience, Transport: &http.Transport{
		ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: s.roots()},
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(address)
			return s.outside.DialContext(ctx, network, net.JoinHostPort(node.IP, port))
		},
	}}
}

// expect waits for an answer whose protocol, status and body have the parts.
func (s *ingressSite) expect(t *testing.T, node *harness.Host, url string, parts ...string) {
	t.Helper()
	harness.Eventually(t, url+" at "+node.Name, func() error {
		client := s.client(node)
		defer client.CloseIdleConnections()
		answer, err := ingressGet(client, url)
		return errors.Join(err, harness.Contains(answer, parts...))
	})
}

func (s *ingressSite) shows(t *testing.T, text, object, path string) {
	t.Helper()
	awaitKubectl(t, s.Cluster, text, "get", object, "--output=jsonpath="+path)
}

func ingressFor(name, annotations, spec, host, path, service string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s, annotations: {%s}}, spec: {%s
  rules: [{host: %s, http: {paths: [{path: %s, pathType: Prefix, backend: {service: {name: %s, port: {number: 80}}}}]}}]}}`, name, annotations, spec, host, path, service)
}
