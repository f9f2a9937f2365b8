package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/nshost"
	"skerry/internal/paths"
	"skerry/tests/harness"
)

func TestAddonIngress(t *testing.T) {
	harness.Slow(t, "addons")
	t.Parallel()
	s := startIngressSite(t)
	t.Run("idle without a route", s.expectIdle)
	step(t, "class traefik", s.checkFirstRoute)
	t.Run("unprivileged", s.checkUnprivileged)
	t.Run("unknown annotation", s.checkRefusal)
	t.Run("TLS", s.checkTLS)
	t.Run("WebSocket", s.checkWebSocket)
	t.Run("agent has no keys", s.checkAgentHasNoKeys)
	t.Run("Gateway API", s.checkGateway)
	t.Run("rolling update", s.checkRollingUpdate)
	t.Run("labelled agent", s.checkLabelledAgent)
	t.Run("idle again", func(t *testing.T) {
		s.Kubectl(t, "delete", "ingress,httproute,grpcroute", "--all")
		s.expectIdle(t)
	})
	t.Run("offline power cut", s.checkOfflinePowerCut)
}

func ingressProxies(t *testing.T, h *harness.Host) []nshost.Process {
	return hostProcesses(t, h, func(p nshost.Process) bool { return len(p.Args) == 2 && p.Args[1] == "ingress" })
}

func (s *ingressSite) expectIdle(t *testing.T) {
	for _, h := range []*harness.Host{s.Host, s.edge.Host} {
		harness.Eventually(t, "no proxy or port on "+h.Name, func() error {
			for _, port := range []string{":80", ":443", ":8443"} {
				conn, err := s.outside.DialContext(t.Context(), "tcp", h.IP+port)
				if err == nil {
					return errors.Join(errors.New(port+" is open"), conn.Close())
				} else if !errors.Is(err, syscall.ECONNREFUSED) {
					return err
				}
			}
			if found := ingressProxies(t, h); len(found) > 0 {
				return fmt.Errorf("%v runs", found)
			}
			return nil
		})
	}
}

func (s *ingressSite) checkFirstRoute(t *testing.T) {
	s.Apply(t, ingressFor("one", "", "ingressClassName: traefik, tls: [{hosts: [one.test], secretName: one}],", "one.test", "/", "echo"))
	s.expect(t, s.Host, "http://one.test/a", "200", "echo /a", "for "+s.outside.IP+";")
	s.shows(t, s.IP, "ingress/one", "{.status.loadBalancer}")
}

func (s *ingressSite) checkUnprivileged(t *testing.T) {
	found := ingressProxies(t, s.Host)
	if len(found) != 1 {
		t.Fatalf("the proxies are %v, want one", found)
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", found[0].PID))
	harness.Must(t, err)
	expectText(t, string(text), "Uid:\t65534\t65534\t65534", "Gid:\t65534\t65534\t65534", "CapPrm:\t0000000000000400", "CapEff:\t0000000000000400")
}

func (s *ingressSite) checkRefusal(t *testing.T) {
	const middlewares = "traefik.ingress.kubernetes.io/router.middlewares"
	s.Apply(t, ingressFor("admin", middlewares+": auth", "", "one.test", "/admin", "echo"))
	s.shows(t, middlewares, "events", `{.items[?(@.reason=="Refused")].message}`)
	for _, path := range []string{"/admin", "/admin/users", "//admin", "/a/../admin", "/%61dmin"} {
		s.expect(t, s.Host, "http://one.test"+path, "503")
	}
	s.expect(t, s.Host, "https://one.test/admin", "503")
	s.expect(t, s.Host, "http://one.test/other", "200")
	s.Kubectl(t, "annotate", "ingress", "admin", middlewares+"-")
	s.expect(t, s.Host, "http://one.test/admin", "200")
}

func (s *ingressSite) checkTLS(t *testing.T) {
	s.Apply(t, ingressFor("two", "", "tls: [{hosts: [two.test], secretName: two}],", "two.test", "/", "echo"))
	s.expect(t, s.Host, "https://one.test/", "HTTP/2.0 200", "over https")
	s.expect(t, s.Host, "https://two.test/", "HTTP/2.0 200")
	_, err := ingressGet(s.client(s.Host), "https://unnamed.test/")
	expectError(t, err, "ingress.skerry.internal")
	s.addCertificate(t, "two") // from now on the client trusts only the new one
	s.expect(t, s.Host, "https://two.test/", "200")
}

func (s *ingressSite) checkWebSocket(t *testing.T) {
	var sockets []*websocket.Conn
	for _, h := range []*harness.Host{s.Host, s.edge.Host} {
		s.expect(t, h, "https://one.test/", "200")
		conn, err := s.outside.DialContext(t.Context(), "tcp", h.IP+":443")
		harness.Must(t, err)
		defer conn.Close()
		config, err := websocket.NewConfig("wss://one.test/socket", "https://one.test")
		harness.Must(t, err)
		socket, err := websocket.NewClient(config, tls.Client(conn, &tls.Config{ServerName: "one.test", RootCAs: s.roots()}))
		harness.Must(t, err)
		sockets = append(sockets, socket)
	}
	s.Apply(t, ingressFor("socket", "", "", "one.test", "/socket", "missing"))
	s.expect(t, s.Host, "https://one.test/socket", "503")
	for _, socket := range sockets {
		var answer string
		harness.Must(t, websocket.Message.Send(socket, "still here"))
		harness.Must(t, websocket.Message.Receive(socket, &answer))
		expectText(t, answer, "still here")
	}
}

func (s *ingressSite) keySecret(t *testing.T) (secret corev1.Secret) {
	t.Helper()
	harness.Eventually(t, "one Secret with the keys", func() error {
		list, err := s.Client.CoreV1().Secrets("skerry-system").List(t.Context(), metav1.ListOptions{LabelSelector: "skerry.internal/ingress-keys"})
		if err != nil || len(list.Items) != 1 {
			return fmt.Errorf("there are %d: %v", len(list.Items), err)
		}
		secret = list.Items[0]
		return nil
	})
	return secret
}

func (s *ingressSite) readAsAgent(namespace, secret string) (string, error) {
	return s.edge.Try("skerry", "kubectl", "--kubeconfig", paths.Run+"/agent/node.kubeconfig", "get", "secret", secret, "--namespace", namespace)
}

func (s *ingressSite) checkAgentHasNoKeys(t *testing.T) {
	s.expect(t, s.edge.Host, "https://one.test/", "HTTP/2.0 200", "for "+s.edge.IP+";")
	if found := ingressProxies(t, s.edge.Host); len(found) > 0 {
		t.Errorf("the agent runs %v", found)
	}
	_, err := s.readAsAgent("skerry-system", s.keySecret(t).Name)
	expectError(t, err, "Forbidden")
	_, err = s.readAsAgent("default", "one")
	expectError(t, err, "Forbidden")
	_, err = s.edge.Try("skerry", "kubectl", "--kubeconfig", paths.Run+"/agent/node.kubeconfig", "label", "node", "edge", ingressRole)
	expectError(t, err, "forbidden")
}

const ingressGateway = `
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: skerry
  listeners:
  - {name: plain, port: 80, protocol: HTTP}
  - {name: secure, port: 8443, protocol: HTTPS, hostname: gate.test, tls: {certificateRefs: [{name: gate}]}}
  - {name: taken, port: 6443, protocol: HTTP}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: far}
spec:
  parentRefs: [{name: main}]
  hostnames: [gate.test]
  rules:
  - matches: [{path: {value: /old}}]
    filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}]
    backendRefs: [{name: echo, namespace: kube-public, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: health}
spec:
  parentRefs: [{name: main, sectionName: secure}]
  rules: [{matches: [{method: {service: grpc.health.v1.Health}}], backendRefs: [{name: echo, port: 81}]}]
`

const ingressGrant = `
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata: {name: routes}
spec: {from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: default}], to: [{group: "", kind: Service}]}
`

func (s *ingressSite) checkGateway(t *testing.T) {
	const conditions = `conditions[*]}{.type}={.status}/{.reason} {end}`
	s.shows(t, "Accepted=True", "gatewayclass/skerry", "{range .status."+conditions)
	far := *s.Cluster
	far.Namespace = "kube-public"
	far.Apply(t, fmt.Sprintf(ingressEcho, s.outside.IP))
	s.Apply(t, ingressGateway)
	s.shows(t, "Programmed=True", "gateway/main", "{range .status."+conditions)
	s.shows(t, s.IP, "gateway/main", "{.status.addresses}")
	s.shows(t, "Accepted=False/PortUnavailable", "gateway/main", "{range .status.listeners[2]."+conditions)
	s.shows(t, "Accepted=True/Accepted ResolvedRefs=False/RefNotPermitted", "httproute/far", "{range .status.parents[0]."+conditions)
	s.expect(t, s.Host, "http://gate.test/old/x", "500")
	far.Apply(t, ingressGrant)
	s.shows(t, "ResolvedRefs=True", "httproute/far", "{range .status.parents[0]."+conditions)
	s.expect(t, s.edge.Host, "https://gate.test:8443/old/x", "200", "echo /new/x")
	far.Kubectl(t, "delete", "referencegrant", "routes")
	s.expect(t, s.Host, "http://gate.test/old/x", "500")

	s.shows(t, "Accepted=True/Accepted ResolvedRefs=True", "grpcroute/health", "{range .status.parents[0]."+conditions)
	conn, err := grpc.NewClient("passthrough:///gate.test:8443", grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: s.roots()})),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return s.outside.DialContext(ctx, "tcp", s.IP+":8443")
		}))
	harness.Must(t, err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	client := grpc_health_v1.NewHealthClient(conn)
	_, err = client.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	harness.Must(t, err)
	if _, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "unknown"}); status.Code(err) != codes.NotFound {
		t.Errorf("got %v, want the backend's NotFound", err)
	}
	stream, err := client.Watch(ctx, &grpc_health_v1.HealthCheckRequest{Service: "app"})
	harness.Must(t, err)
	for _, want := range []string{"SERVICE_UNKNOWN", "SERVING"} {
		update, err := stream.Recv()
		harness.Must(t, err)
		expectText(t, update.Status.String(), want)
		s.health.SetServingStatus("app", grpc_health_v1.HealthCheckResponse_SERVING)
	}
}

func (s *ingressSite) checkRollingUpdate(t *testing.T) {
	s.Kubectl(t, "rollout", "status", "deployment/web")
	s.Apply(t, ingressFor("web", "", "", "web.test", "/", "web"))
	s.expect(t, s.edge.Host, "http://web.test/", "200", `"v1"`)
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for _, h := range []*harness.Host{s.Host, s.edge.Host} {
		callers.Go(func() {
			client, calls := s.client(h), 0
			defer client.CloseIdleConnections()
			for ; ctx.Err() == nil; calls++ {
				if answer, err := ingressGet(client, "http://web.test/"); err != nil || !strings.Contains(answer, " 200 ") {
					t.Errorf("request %d through %s failed: %s %v", calls, h.Name, answer, err)
					return
				}
			}
			t.Logf("%d requests through %s", calls, h.Name)
		})
	}
	s.Kubectl(t, "set", "image", "deployment/web", "main="+harness.ImageV2)
	s.Kubectl(t, "rollout", "status", "deployment/web")
	harness.Eventually(t, "the old pods to go", func() error {
		if images := s.Kubectl(t, "get", "pods", "--output=jsonpath={..spec.containers[0].image}"); slices.Contains(strings.Fields(images), harness.Image) {
			return errors.New(images)
		}
		return nil
	})
	s.expect(t, s.Host, "http://web.test/", "200", `"v2"`)
}

const ingressRole = "node-role.kubernetes.io/ingress=true"

func (s *ingressSite) checkLabelledAgent(t *testing.T) {
	s.Kubectl(t, "label", "node", "edge", ingressRole)
	s.expect(t, s.edge.Host, "https://one.test/", "200", "for "+s.outside.IP+";")
	s.expect(t, s.Host, "https://one.test/", "200", "for "+s.IP+";")
	s.shows(t, s.edge.IP, "ingress/one", "{.status.loadBalancer}")
	secret := s.keySecret(t)
	_, err := s.readAsAgent(secret.Namespace, secret.Name)
	harness.Must(t, err)
	keys := string(slices.Concat(slices.Collect(maps.Values(secret.Data))...))
	if !strings.Contains(keys, string(s.certificates["one"])) || strings.Contains(keys, string(s.certificates["unnamed"])) {
		t.Error("the agent must get the certificates that routes name, and no other")
	}
	_, err = s.readAsAgent("default", "unnamed")
	expectError(t, err, "Forbidden")
}

func (s *ingressSite) checkOfflinePowerCut(t *testing.T) {
	s.Kubectl(t, "label", "node", "edge", "--overwrite", ingressRole)
	s.Apply(t, ingressFor("last", "", "tls: [{hosts: [one.test], secretName: one}],", "one.test", "/", "echo"))
	s.expect(t, s.edge.Host, "https://one.test/", "200", "for "+s.outside.IP+";")
	flags := []string{"--server", s.URL(), "--token", s.Token(t)}
	s.RunPod(t, harness.PodOn("edge", "marker", "serve")) // the cache is on disk before a container starts
	harness.Must(t, s.PowerCut())
	cutPowerAndBoot(t, s.edge.Host)
	s.edge.StartAgent(t, flags...)
	s.expect(t, s.edge.Host, "https://one.test/", "HTTP/2.0 200")
}

func ingressGet(client *http.Client, url string) (string, error) {
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprintf("%s %s %s", resp.Proto, resp.Status, body), errors.Join(err, resp.Body.Close())
}
