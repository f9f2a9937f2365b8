package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

// island is two agents, each with a replica of one Service.
type island struct {
	*harness.Cluster
	east, west *harness.Host
	pods       map[*harness.Host]*corev1.Pod
	service    string
}

func TestIslandAndRelay(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	i := &island{Cluster: c, east: c.LAN.NewHost(t, "east"), west: c.LAN.NewHost(t, "west"), pods: map[*harness.Host]*corev1.Pod{}}
	agents := []*harness.Host{i.east, i.west}
	i.service = "http://" + expose(t, c, "web", corev1.ServiceTypeClusterIP).Spec.ClusterIP
	for _, h := range agents {
		c.AddAgent(t, h, "--offline-grace=forever")
		pod := harness.PodOn(h.Name, h.Name, "serve")
		pod.Labels["app"], pod.Labels["side"] = "web", h.Name
		i.pods[h] = c.RunPod(t, pod)
		c.Kubectl(t, "expose", "pod", pod.Name, "--port=80", "--target-port=8080")
	}
	i.expectWhole(t)

	t.Run("the peer port serves only nodes", func(t *testing.T) { checkPeerPort(t, c, i.east, i.west) })
	t.Run("an agent borrows a peer's link and gives it back", func(t *testing.T) { checkRelay(t, c, i.east, i.west) })

	// Gossip is slow to give up on a peer, so that starts now. It lasts until west reboots.
	waitForPeer(t, i.east, i.west, true)
	blockGossip(t, i.west, "0.0.0.0/0")
	c.LAN.Partition(t, agents, []*harness.Host{c.Host})
	for _, h := range agents {
		h.WaitForLink(t, false)
	}
	t.Run("agents cut off together reach each other", i.expectWhole)
	t.Run("blocked gossip is not death", func(t *testing.T) {
		waitForPeer(t, i.east, i.west, false)
		waitForPeer(t, i.west, i.east, false)
		for _, h := range agents {
			i.expectBalanced(t, h)
		}
	})
	t.Run("a dead agent gets no traffic until it returns", i.checkDeath)
	t.Run("they reach each other after all lose power", func(t *testing.T) {
		for _, h := range agents {
			harness.Must(t, h.PowerCut())
		}
		began := time.Now()
		for _, h := range agents {
			bootAgent(t, h, "--offline-grace=forever")
		}
		i.expectBalanced(t, i.east)
		t.Logf("both replicas answered %s after the boot", since(began))
		i.expectWhole(t)
	})
}

func (i *island) checkDeath(t *testing.T) {
	harness.Must(t, i.west.PowerCut())
	died := time.Now()
	var spared time.Time
	harness.Eventually(t, "every call to go to the living replica", func() error {
		spared = time.Now()
		_, err := replicasAnswering(i.east, i.service)
		return err
	})
	t.Logf("traffic stopped %s after the power cut", spared.Sub(died).Round(100*time.Millisecond))

	began := time.Now()
	bootAgent(t, i.west, "--offline-grace=forever")
	i.expectBalanced(t, i.east)
	t.Logf("traffic resumed %s after the boot", since(began))
}

// expectWhole checks the pods' addresses and the Services, from both agents.
func (i *island) expectWhole(t *testing.T) {
	t.Helper()
	for from, to := range map[*harness.Host]*harness.Host{i.east: i.west, i.west: i.east} {
		i.expectBalanced(t, from)
		for _, url := range []string{podURL(i.pods[to]), "http://" + to.Name} {
			harness.Eventually(t, fmt.Sprintf("pod %s to reach pod %s at %s", from.Name, to.Name, url), func() error {
				reply, err := harness.ParseReply(execThroughRuntime(from, from.Name, "get", url))
				if err == nil && reply.Hostname != to.Name {
					err = fmt.Errorf("%s answered", reply.Hostname)
				}
				return err
			})
		}
	}
}

func (i *island) expectBalanced(t *testing.T, from *harness.Host) {
	t.Helper()
	harness.Eventually(t, "both replicas to answer "+from.Name, func() error {
		names, err := replicasAnswering(from, i.service)
		if err == nil && len(names) != 2 {
			err = fmt.Errorf("only %v did", names)
		}
		return err
	})
}

// replicasAnswering calls a Service so often that no endpoint is missed by
// chance, and fails as soon as one call does.
func replicasAnswering(from *harness.Host, url string) (map[string]bool, error) {
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: from.DialContext, DisableKeepAlives: true}}
	names := map[string]bool{}
	for range 30 {
		resp, err := client.Get(url)
		if err != nil {
			return nil, err
		}
		var reply harness.Reply
		if err := errors.Join(json.NewDecoder(resp.Body).Decode(&reply), resp.Body.Close()); err != nil {
			return nil, err
		}
		names[reply.Hostname] = true
	}
	return names, nil
}

// execThroughRuntime runs the workload in a pod with no help from the server.
func execThroughRuntime(h *harness.Host, pod string, args ...string) (string, error) {
	id, err := h.Try("skerry", "crictl", "ps", "--quiet", "--label", "io.kubernetes.pod.name="+pod)
	if err != nil {
		return "", err
	}
	return h.Try("skerry", append([]string{"crictl", "exec", strings.TrimSpace(id), "/workload"}, args...)...)
}

// bootAgent switches on a host that has joined before. It does not wait.
func bootAgent(t *testing.T, h *harness.Host, flags ...string) {
	t.Helper()
	harness.Must(t, h.Boot())
	h.StartAgent(t, flags...)
}

func since(began time.Time) time.Duration { return time.Since(began).Round(100 * time.Millisecond) }
