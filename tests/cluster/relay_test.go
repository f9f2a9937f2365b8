package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"skerry/internal/wire"
	"skerry/tests/harness"
)

// checkRelay needs a pod on the agent, named as the agent.
func checkRelay(t *testing.T, c *harness.Cluster, agent, peer *harness.Host) {
	ready := readySince(t, c, agent.Name)
	began := time.Now()
	c.LAN.Partition(t, []*harness.Host{agent}, []*harness.Host{c.Host})
	waitForRelay(t, agent, peer.Name)
	t.Logf("relayed %s after the cut", since(began))
	expectText(t, agent.Run(t, "skerry", "status"), "connected through "+peer.Name)
	expectUsable(t, c, agent.Name, "relayed")
	waitForLeaseRenewal(t, c, agent.Name)

	began = time.Now()
	c.LAN.Heal(t)
	waitForRelay(t, agent, "")
	t.Logf("direct %s after the path's return", since(began))
	expectInPod(t, c, "relayed", "v1", "env", "WORKLOAD_VERSION")
	expectStillReady(t, c, agent.Name, ready)
}

// waitForRelay waits for a link through the named peer, or with none, a direct one.
func waitForRelay(t *testing.T, h *harness.Host, via string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to be connected with via=%q", h.Name, via), func() error {
		status, err := h.Status()
		if err == nil && (!status.Link.Connected || status.Link.Via != via) {
			err = fmt.Errorf("its link is %+v", status.Link)
		}
		return err
	})
}

// expectUsable runs a new pod on a node, reads its log and runs a command in it.
func expectUsable(t *testing.T, c *harness.Cluster, node, pod string) {
	t.Helper()
	began := time.Now()
	c.RunPod(t, harness.PodOn(node, pod, "serve"))
	t.Logf("a new pod took %s", since(began))
	began = time.Now()
	awaitKubectl(t, c, "listening", "logs", pod)
	t.Logf("logs took %s", since(began))
	began = time.Now()
	expectInPod(t, c, pod, "v1", "env", "WORKLOAD_VERSION")
	t.Logf("exec took %s", since(began))
}

// readySince returns when a node last became ready.
func readySince(t *testing.T, c *harness.Cluster, name string) time.Time {
	t.Helper()
	conditions := c.WaitForNode(t, name, "to be ready", harness.IsNodeReady).Status.Conditions
	i := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	return conditions[i].LastTransitionTime.Time
}

func expectStillReady(t *testing.T, c *harness.Cluster, node string, before time.Time) {
	t.Helper()
	if now := readySince(t, c, node); !now.Equal(before) {
		t.Errorf("%s was ready since %s, and now only since %s", node, before, now)
	}
}

// waitForLeaseRenewal waits for a heartbeat that the node sends from now on.
func waitForLeaseRenewal(t *testing.T, c *harness.Cluster, node string) {
	t.Helper()
	began := time.Now()
	harness.Eventually(t, "a heartbeat from "+node, func() error {
		lease, err := c.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(t.Context(), node, metav1.GetOptions{})
		if err == nil && lease.Spec.RenewTime.Time.Before(began) {
			err = fmt.Errorf("the last was at %s", lease.Spec.RenewTime)
		}
		return err
	})
}

func checkPeerPort(t *testing.T, c *harness.Cluster, from, to *harness.Host) {
	ask := func(as *rest.Config, route string) error {
		config := &rest.Config{Dial: from.DialContext, Timeout: harness.Patience}
		// It is the listener's check of its clients that is under test.
		config.Insecure, config.CertData, config.KeyData = true, as.CertData, as.KeyData
		client, err := rest.HTTPClientFor(config)
		harness.Must(t, err)
		resp, err := client.Get(fmt.Sprintf("https://%s:%d%s", to.IP, wire.PeerPort, route))
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
	node := copyOfAgent(t, c, from).config
	harness.Eventually(t, "a node to be served", func() error { return ask(node, "/v1/ready") })
	for who, config := range map[string]*rest.Config{"a client with no certificate": {}, "the admin": c.Config} {
		for _, route := range []string{"/v1/ready", "/v1/relay"} {
			if err := ask(config, route); err == nil {
				t.Errorf("%s was served %s", who, route)
			}
		}
	}
}
