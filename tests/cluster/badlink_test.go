package cluster

import (
	"encoding/json"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

const (
	auditLog    = "/var/log/reads.json"
	auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules: [{level: Metadata, users: ["system:node:edge"], verbs: [list, watch]}]
`
)

func TestLinksThatAreBad(t *testing.T) {
	harness.Slow(t, "links")
	t.Parallel()
	h := harness.NewHost(t)
	h.WriteFile(t, "/etc/audit.yaml", auditPolicy, 0o644)
	c := harness.StartCluster(t, h, "--kube-apiserver-arg=audit-policy-file=/etc/audit.yaml", "--kube-apiserver-arg=audit-log-path="+auditLog)
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	steady := runBehindService(t, c, harness.PodOn(edge.Name, "steady", "serve"))
	firstRun := edge.Call(t, steady)

	t.Run("600 ms round trip with 5% loss", func(t *testing.T) {
		const roundTrip = 600 * time.Millisecond
		ready := readySince(t, c, edge.Name)
		edge.Degrade(t, roundTrip, 0.05)
		began := time.Now()
		c.Call(t, steady)
		if took := time.Since(began); took < roundTrip {
			t.Fatalf("the link is not slow: a call took %s", took)
		}
		expectUsable(t, c, edge.Name, "distant")

		// The handshakes, too, must get through such a link.
		began = time.Now()
		edge.Process.Stop(t)
		edge = edge.StartAgent(t)
		edge.WaitForLink(t, true)
		t.Logf("a restarted agent connected after %s", since(began))
		expectUsable(t, c, edge.Name, "distant-again")
		for range 4 {
			waitForLeaseRenewal(t, c, edge.Name)
		}
		expectStillReady(t, c, edge.Name, ready)
	})
	t.Run("flapping", func(t *testing.T) {
		ready := readySince(t, c, edge.Name)
		defer flap(t, edge.Host, 3*time.Second)()
		expectUsable(t, c, edge.Name, "flapped")
		for range 5 {
			waitForLeaseRenewal(t, c, edge.Name)
		}
		expectStillReady(t, c, edge.Name, ready)
	})
	t.Run("watches resume after a long silence", func(t *testing.T) {
		edge.WaitForLink(t, true)
		listsBefore, watchesBefore := auditedReads(t, c)
		if len(listsBefore) == 0 {
			t.Fatal("the audit log misses the agent's first lists")
		}
		began := time.Now()
		edge.Cut(t)
		edge.WaitForLink(t, false)
		t.Logf("the silence was noticed after %s", since(began))
		missed := expose(t, c, "flapped", corev1.ServiceTypeClusterIP)

		began = time.Now()
		c.LAN.Heal(t)
		edge.Call(t, "http://"+missed.Spec.ClusterIP)
		t.Logf("a Service made meanwhile answered %s after the link's return", since(began))
		expectInPod(t, c, "steady", "v1", "env", "WORKLOAD_VERSION")
		waitForLeaseRenewal(t, c, edge.Name)

		lists, watches := auditedReads(t, c)
		expectText(t, strings.Join(watches[len(watchesBefore):], "\n"), "/pods?", "/services?", "/endpointslices?", "/nodes?", "/configmaps?")
		if again := lists[len(listsBefore):]; len(again) > 0 {
			t.Errorf("the agent listed again:\n%s", strings.Join(again, "\n"))
		}
		t.Logf("%d watches resumed", len(watches)-len(watchesBefore))
	})
	expectSameRun(t, firstRun, edge.Call(t, steady))
}

// flap cuts a host off and lets it back, for a spell each, until stop is called.
func flap(t *testing.T, h *harness.Host, spell time.Duration) (stop func()) {
	t.Helper()
	harness.Must(t, h.SetCut(true))
	done, result := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for {
			select {
			case <-time.After(spell):
				err = errors.Join(err, h.SetCut(!h.IsCut()))
			case <-done:
				result <- errors.Join(err, h.SetCut(false))
				return
			}
		}
	}()
	return func() {
		close(done)
		harness.Must(t, <-result)
	}
}

// auditedReads returns the URIs of the agent's reads so far. A watch that starts
// by sending everything counts as a list.
func auditedReads(t *testing.T, c *harness.Cluster) (lists, watches []string) {
	t.Helper()
	for line := range strings.Lines(c.ReadFile(t, auditLog)) {
		if !strings.HasSuffix(line, "\n") {
			break // it is still being written
		}
		var event struct{ Verb, RequestURI string }
		harness.Must(t, json.Unmarshal([]byte(line), &event))
		uri, err := url.Parse(event.RequestURI)
		harness.Must(t, err)
		version := uri.Query().Get("resourceVersion")
		if event.Verb == "list" || version == "" || version == "0" || uri.Query().Has("sendInitialEvents") {
			lists = append(lists, event.RequestURI)
		} else {
			watches = append(watches, event.RequestURI)
		}
	}
	return lists, watches
}
