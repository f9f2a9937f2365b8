package suites

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"skerry/tests/harness"
	"skerry/tests/standin"
)

const (
	gatewayPool = "192.0.2.64/27"
	pooledClass = `
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: separate
  annotations: {skerry.internal/addresses: ` + gatewayPool + `}
spec: {controllerName: skerry.internal/gateway}
`
)

var (
	gatewayResult = regexp.MustCompile(`(?m)^ +--- (PASS|FAIL): TestConformance/(\w+) `)
	gatewayReport = regexp.MustCompile(`(?ms)^profiles:.*`)
)

const gatewayTests = 64

// TestGateway runs the core tests, and those of each feature in the class's status.
func TestGateway(t *testing.T) {
	harness.RequireTarget(t, "conformance-gateway")
	lan := harness.NewNetwork(t)
	client, server := lan.NewHost(t, "client"), lan.NewHost(t, "server")
	registry := standin.NewRegistry(t, client)
	addGatewayImages(t, registry)
	registry.Serve(t, server)
	c := harness.StartCluster(t, server, "--gateway-api")
	harness.Eventually(t, "the class skerry", func() error {
		_, err := c.TryKubectl("", "get", "gatewayclass", "skerry")
		return err
	})
	c.Apply(t, pooledClass)
	c.Kubectl(t, "wait", "--for=condition=Accepted", "gatewayclass", "--all")
	server.Run(t, "ip", "route", "add", "local", gatewayPool, "dev", "lo")
	client.WriteFile(t, "/run/kubeconfig", strings.ReplaceAll(server.ReadFile(t, harness.Kubeconfig), "127.0.0.1", server.IP), 0o600)

	focus := os.Getenv("SKERRY_FOCUS")
	// The second run moves the Gateways to its class, and keeps the backends.
	for _, class := range []struct {
		name     string
		failures map[string]string
	}{
		{name: "separate"},
		{"skerry", map[string]string{"HTTPRouteMultipleGateways": "it needs two Gateways with different addresses"}},
	} {
		t.Run(class.name, func(t *testing.T) {
			reportFile := "/run/" + class.name + ".yaml"
			log := run(t, client, "gateway-"+class.name, "gateway.test", "-test.v", "-test.run=^TestConformance$/("+focus+")", "-test.parallel=8",
				"-kubeconfig=/run/kubeconfig", "-gateway-class="+class.name, "-conformance-profiles=GATEWAY-HTTP,GATEWAY-GRPC", "-cleanup-base-resources=false",
				"-report-output="+reportFile, "-organization=Skerry", "-project=Skerry", "-version=test", "-url=none", "-contact=none")
			passed := map[string]bool{}
			for _, result := range gatewayResult.FindAllStringSubmatch(log, -1) {
				passed[result[2]] = result[1] == "PASS"
			}
			judge(t, passed, class.failures)
			// The suite skips, in silence, the tests of a feature that the class no longer lists.
			if focus == "" && len(passed) < gatewayTests {
				t.Errorf("%d tests ran, want %d", len(passed), gatewayTests)
			}
			t.Log(gatewayReport.FindString(client.ReadFile(t, reportFile)))
		})
	}
}

// addGatewayImages builds every version of the echo server from the suite's own source.
func addGatewayImages(t *testing.T, r *standin.Registry) {
	echo := standin.Image{Layers: []standin.Files{{"/echo-basic": program(t, "echo-basic")}}, Entrypoint: []string{"/echo-basic"}, User: "65532:65532"}
	for _, tag := range []string{"v1.5.1", "v1.6.0-dev.2", "v1.6.0-dev.3"} {
		r.Add(t, "registry.k8s.io/gateway-api/echo-basic:"+tag, echo)
	}
	r.Add(t, "registry.k8s.io/coredns/coredns:v1.12.2", standin.Image{Layers: []standin.Files{{"/coredns": program(t, "coredns")}}, Entrypoint: []string{"/coredns"}})
}
