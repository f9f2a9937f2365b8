package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

// natAddress is what every agent here calls itself, as devices do that are
// behind routers of one make. No other host has a route to it.
const natAddress = "198.51.100.7"

// The server has no node, and so no pod network: the tunnels are its only way in.
func TestTunnel(t *testing.T) {
	t.Parallel()
	server := harness.NewHost(t)
	serverProxy := setRecordingProxy(t, server)
	c := harness.StartCluster(t, server, "--disable-agent")
	host := c.LAN.NewHost(t, "edge")
	edgeProxy := setRecordingProxy(t, host)
	edge := addHiddenAgent(t, c, host)

	runScenarios(t, c, []scenario{
		{"logs, exec and port-forward", checkStreams},
		{"attach", checkAttach},
		{"node, pod and Service proxy", checkAPIProxies},
		{"admission webhook", checkWebhook},
		{"aggregated API", checkAggregatedAPI},
		{"the lease is renewed in its short form", checkShortRenewals},
		{"a stalled stream", func(t *testing.T, c *harness.Cluster) { checkStalledStream(t, c, edge) }},
	})

	twin := addHiddenAgent(t, c, c.LAN.NewHost(t, "twin"))
	agents := []*harness.Agent{edge, twin}
	for i, a := range agents {
		c.CreatePod(t, harness.PodOn(a.Name, a.Name, "serve", fmt.Sprint("-listen=:", 8080+i)))
	}
	// reach returns when the pod on each agent started, as it says through the tunnel.
	reach := func(t *testing.T) (started []time.Time) {
		for i, a := range agents {
			c.WaitForPod(t, a.Name, "to be ready", harness.IsReady)
			expectText(t, c.Kubectl(t, "logs", a.Name), fmt.Sprint("listening on :", 8080+i))
			reply, err := harness.ParseReply(c.Exec(a.Name, "get", fmt.Sprint("http://127.0.0.1:", 8080+i)))
			harness.Must(t, err)
			if reply.Hostname != a.Name {
				t.Errorf("exec in pod %s reached %s", a.Name, reply.Hostname)
			}
			started = append(started, reply.Started)
		}
		return started
	}
	var started []time.Time
	t.Run("two agents with one address", func(t *testing.T) { started = reach(t) })
	expectSamePods := func(t *testing.T) {
		if now := reach(t); !slices.EqualFunc(now, started, time.Time.Equal) {
			t.Errorf("the pods started at %v, and now say %v", started, now)
		}
	}

	t.Run("a link that goes silent", func(t *testing.T) {
		follower := c.Start(t, "skerry", "kubectl", "logs", "--follow", "twin")
		follower.WaitForLog(t, "listening on")
		twin.Cut(t)
		cut := time.Now()
		twin.WaitForLink(t, false)
		follower.Wait(t)
		t.Logf("both sides had noticed after %s", time.Since(cut).Round(time.Second))
		_, err := c.TryKubectl("", "logs", "twin")
		expectError(t, err, "node twin is not connected")
		c.LAN.Heal(t)
		twin.WaitForLink(t, true)
		expectSamePods(t)
	})

	c.Server.Stop(t)
	edge.WaitForLink(t, false)
	c = harness.StartCluster(t, server, "--disable-agent")
	t.Run("the server restarts", func(t *testing.T) {
		for _, a := range agents {
			a.WaitForLink(t, true)
		}
		expectSamePods(t)
		c.RunPod(t, harness.PodOn("edge", "later", "serve"))
		if log := edge.Process.Log(t); strings.Count(log, harness.ReadyLine) != 1 {
			t.Error("the agent restarted with its server")
		}
	})

	t.Run("a proxy sees only image pulls", func(t *testing.T) {
		pod := harness.PodOn("edge", "pulled")
		pod.Spec.Containers[0].Image = "registry.test/app"
		c.CreatePod(t, pod)
		harness.Eventually(t, "the pull to reach the proxy", func() error { return harness.Contains(edgeProxy.text(), "registry.test") })
		for _, request := range slices.Concat(serverProxy.all(), edgeProxy.all()) {
			if !strings.HasPrefix(request, "CONNECT registry.test:443") {
				t.Errorf("the proxy saw %s", request)
			}
		}
	})
}

// addHiddenAgent joins a host that has natAddress, and takes no connection from outside.
func addHiddenAgent(t *testing.T, c *harness.Cluster, h *harness.Host) *harness.Agent {
	t.Helper()
	h.Run(t, "sh", "-ec", "ip link add lan0 type veth peer name lan1; ip link set lan0 up; ip link set lan1 up; ip address add "+natAddress+"/24 dev lan0")
	_, err := h.TryWithInput(`table inet site {
		chain input { type filter hook input priority -10; iifname "eth0" ct state new drop; }
		chain forward { type filter hook forward priority -10; iifname "eth0" ct state new drop; }
	}
	`, "nft", "--file", "-")
	harness.Must(t, err)
	a := c.AddAgent(t, h, "--node-ip", natAddress)

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := c.DialContext(ctx, "tcp", h.IP+":10250"); err == nil || ctx.Err() == nil && !strings.Contains(err.Error(), "timeout") {
		t.Fatalf("the firewall does not drop a connection to the kubelet: %v", err)
	}
	return a
}

// setRecordingProxy points the host's proxy variables at a proxy that refuses everything.
func setRecordingProxy(t *testing.T, h *harness.Host) *recorder {
	proxy := serveInHost(t, h, "127.0.0.1:3128", nil, http.NotFound)
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		h.Env = append(h.Env, name+"=http://127.0.0.1:3128")
	}
	return proxy
}

func checkAttach(t *testing.T, c *harness.Cluster) {
	pod := harness.Pod("echo", "echo")
	pod.Spec.Containers[0].Stdin = true
	c.RunPod(t, pod)
	// The container's input stays open, so kubectl may leave before the echo.
	c.Start(t, "sh", "-c", "while echo ahoy; do sleep 0.2; done | skerry kubectl attach --stdin echo --namespace="+c.Namespace).WaitForLog(t, "ahoy")
}

func checkAPIProxies(t *testing.T, c *harness.Cluster) {
	onHost := harness.Pod("on-host", "serve", "-listen=:8090")
	onHost.Spec.HostNetwork = true
	c.CreatePod(t, onHost)
	runBehindService(t, c, harness.Pod("web", "serve"))
	c.WaitForPod(t, "on-host", "to be ready", harness.IsReady)
	in := "/api/v1/namespaces/" + c.Namespace
	for path, want := range map[string]string{
		"/api/v1/nodes/edge/proxy/pods":  `"nodeName":"edge"`,
		in + "/pods/web:8080/proxy/":     `"hostname":"web"`,
		in + "/pods/on-host:8090/proxy/": `"hostname":"edge"`,
		in + "/services/web:80/proxy/":   `"hostname":"web"`,
	} {
		awaitKubectl(t, c, want, "get", "--raw", path)
	}
}

func checkStalledStream(t *testing.T, c *harness.Cluster, a *harness.Agent) {
	c.RunPod(t, harness.Pod("web", "serve"))
	download := func(size int64) (body io.ReadCloser) {
		harness.Eventually(t, "a download to begin", func() (err error) {
			body, err = c.Client.CoreV1().Pods(c.Namespace).ProxyGet("http", "web", "8080", fmt.Sprint("bytes/", size), nil).Stream(t.Context())
			return err
		})
		t.Cleanup(func() { _ = body.Close() })
		return body
	}
	const size = 32 << 20
	stalled := download(1 << 40)
	var sent int
	harness.Eventually(t, "the unread download to fill every buffer on its way", func() (err error) {
		before := sent
		sent, err = strconv.Atoi(strings.TrimSpace(a.Run(t, "cat", "/sys/class/net/eth0/statistics/tx_bytes")))
		if err == nil && sent-before > 16<<10 {
			err = fmt.Errorf("the agent has sent %d more bytes", sent-before)
		}
		return err
	})

	if n, err := io.Copy(io.Discard, download(size)); n != size || err != nil {
		t.Errorf("a second download gave %d of %d bytes: %v", n, size, err)
	}
	logs, err := c.Client.CoreV1().Pods(c.Namespace).GetLogs("web", &corev1.PodLogOptions{}).DoRaw(t.Context())
	harness.Must(t, err)
	expectText(t, string(logs), "listening on")
	if _, err := io.CopyN(io.Discard, stalled, size); err != nil {
		t.Errorf("the stalled download did not go on: %v", err)
	}
}

// checkShortRenewals goes by the API server's count: only the short form arrives as a patch.
func checkShortRenewals(t *testing.T, c *harness.Cluster) {
	renewed := func() string {
		return c.Kubectl(t, "get", "lease", "edge", "--namespace=kube-node-lease", "--output=jsonpath={.spec.renewTime}")
	}
	before := renewed()
	awaitKubectl(t, c, `code="200",component="apiserver",dry_run="",group="coordination.k8s.io",resource="leases",scope="resource",subresource="",verb="PATCH"`,
		"get", "--raw=/metrics")
	harness.Eventually(t, "the next renewal", func() error {
		if now := renewed(); now <= before {
			return fmt.Errorf("the lease is from %s", now)
		}
		return nil
	})
}
