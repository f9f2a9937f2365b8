package vm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skerry/internal/release"
	"skerry/internal/wire"
	"skerry/tests/harness"
	"skerry/tests/vm/guest"
)

const (
	serverTLS = "/var/lib/skerry/server/tls/"
	agentTLS  = "/var/lib/skerry/agent/tls/"
	// curl checks the dates of the server's certificates too, and starts far sooner than kubectl.
	curlAPI   = "curl -sS -m 20 --cacert " + serverTLS + "server-ca.crt https://127.0.0.1:6443"
	asAdmin   = " -f --cert " + serverTLS + "client-admin.crt --key " + serverTLS + "client-admin.key"
	podsRoute = "/api/v1/namespaces/default/pods"
	// clockPod is named for its node.
	clockPod = `{"metadata": {"name": %q}, "spec": {"nodeName": %[1]q, "terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": %q,
		"args": ["serve"], "readinessProbe": {"httpGet": {"path": "/probe/ready", "port": 8080}, "periodSeconds": 3, "failureThreshold": 1}}]}}`
)

// site is a server and an agent with no batteries, and a pod on each.
type site struct {
	server, agent node
	// pods has each node's pod's address, and started when its process started.
	pods    map[string]string
	started map[string]time.Time
}

// TestClock follows one site through every jump, because a start takes minutes under emulation.
func TestClock(t *testing.T) {
	requireSuite(t, "amd64")
	network := guest.NewNetwork(t)
	boot := func(name string) node {
		binary := cmp.Or(os.Getenv("SKERRY_BIN"), built("release", release.FileName("amd64")))
		n := bootNode(t, guest.Options{Name: name, Arch: "amd64", Network: network, Clock: time.Unix(0, 0), Media: []string{binary}})
		n.Run(t, "cp /media/skerry* /usr/local/bin/skerry")
		return n
	}
	s := &site{server: boot("server"), agent: boot("agent"), pods: map[string]string{}, started: map[string]time.Time{}}
	server, agent := s.server, s.agent
	const lateToken = "abcdef.0123456789abcdef"

	step(t, "a first boot in 1970", func(t *testing.T) {
		server.expect(t, "date +%Y", "1970")
		server.Run(t, "skerry service install server")
		agent.Run(t, "SKERRY_TOKEN="+server.Run(t, "cat /var/lib/skerry/server/token")+" skerry service install agent --server https://"+server.Address+":6443")
		for _, n := range s.nodes() {
			pod := guest.Quote(fmt.Sprintf(clockPod, n.Name, harness.Image))
			server.Await(t, "the API to take a pod", curlAPI+podsRoute+asAdmin+" -H 'Content-Type: application/json' -d "+pod)
			n.awaitStatus(t, "clock +warning +the clock reads 1970-01-01, before this binary was built")
		}
		s.expectWorking(t)
	})

	t.Run("the time is set", func(t *testing.T) {
		server.SetClock(t, time.Now())
		s.expectWorking(t)
		server.awaitStatus(t, "clock +ok")
		agent.SetClock(t, server.now(t))
		agent.awaitStatus(t, "clock +ok")
	})

	t.Run("forward, past the end of every certificate", func(t *testing.T) {
		agent.SetClock(t, time.Now().AddDate(4, 0, 0))
		server.SetClock(t, time.Now().AddDate(0, 0, 400))
		server.awaitStatus(t, "the clock was set forward by 400 days")
		s.expectWorking(t)
		agent.awaitStatus(t, "the clock is 106. days ahead of the server")
		server.Run(t, "skerry certificate check; skerry token create --ttl 1h "+lateToken)
	})

	t.Run("back on the server", func(t *testing.T) {
		server.SetClock(t, time.Now())
		s.expectWorking(t)
		s.expectProbes(t, server)
		server.awaitStatus(t, "clock +ok")
		join := fmt.Sprintf("%s%s -d {} -H '%s: %s' -H 'Authorization: Bearer %s'", curlAPI, wire.JoinRoute, wire.ProtocolHeader, wire.Protocol, lateToken)
		harness.Must(t, harness.Contains(server.Run(t, join), "cannot tell whether that has expired"))
	})

	t.Run("back on the agent", func(t *testing.T) {
		agent.SetClock(t, server.now(t))
		s.expectProbes(t, agent)
		s.expectWorking(t)
		// A server that ignored its heartbeats would give up on it after 50 s.
		before := s.readySince(t, agent)
		server.Run(t, "sleep 60")
		if after := s.readySince(t, agent); after != before {
			t.Errorf("the agent was Ready since %s, and now since %s", before, after)
		}
	})

	t.Run("a boot years before the user's CA begins", func(t *testing.T) {
		server.Run(t, `mkdir /root/ca; cd /root/ca
			openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7000 -subj /CN=plant -keyout server-ca.key -out server-ca.crt
			skerry certificate rotate-ca --path /root/ca`)
		server.Await(t, "the new CA to sign", "openssl verify -CAfile /root/ca/server-ca.crt "+serverTLS+"serving-kube-apiserver.crt && "+curlAPI+"/readyz"+asAdmin)
		server.Await(t, "the old CA to be dropped", "skerry certificate rotate-ca --finish")
		agent.Await(t, "the agent to trust only the new CA", "test \"$(cat "+agentTLS+"server-ca.crt)\" = "+guest.Quote(server.Run(t, "cat /root/ca/server-ca.crt")))
		for _, n := range s.nodes() {
			n.Reboot(t)
			n.expect(t, "date +%Y", "1970")
		}
		for _, n := range s.nodes() {
			s.started[n.Name] = n.call(t, s.pods[n.Name]+":8080").Started
		}
		server.awaitStatus(t, "server-ca .*begins on .*, and this machine.s clock reads 1970-01-01")

		// The agent stays in 1970 from here on.
		server.SetClock(t, time.Now())
		s.expectWorking(t)
		s.expectProbes(t, agent)
		server.awaitStatus(t, "clock +ok")
	})

	t.Run("off until the certificates have expired", func(t *testing.T) {
		const identity = "cat " + agentTLS + "client.key " + agentTLS + "server-ca.crt | sha256sum"
		before := agent.Run(t, identity)
		agent.Run(t, "systemctl stop skerry-agent; grep -q TOKEN /etc/systemd/system/skerry-agent.service.env; rm /etc/systemd/system/skerry-agent.service.env")
		server.Run(t, "systemctl stop skerry")
		server.SetClock(t, time.Now().AddDate(3, 0, 0))
		_, err := server.Try("skerry certificate check")
		harness.Must(t, harness.Contains(fmt.Sprint(err), "expired"))
		server.Run(t, "systemctl start --no-block skerry")
		agent.Run(t, "systemctl start --no-block skerry-agent")
		s.expectWorking(t)
		server.Run(t, "skerry certificate check")
		server.Await(t, "the logs of the agent's pod", curlAPI+podsRoute+"/agent/log"+asAdmin+" | grep listening")
		agent.expect(t, identity, before)
	})
}

func (s *site) nodes() []node { return []node{s.server, s.agent} }

func (n node) now(t *testing.T) time.Time {
	t.Helper()
	seconds, err := strconv.ParseInt(n.Run(t, "date +%s"), 10, 64)
	harness.Must(t, err)
	return time.Unix(seconds, 0)
}

func (n node) awaitStatus(t *testing.T, pattern string) {
	t.Helper()
	n.Await(t, "the status of "+n.Name+" to say "+pattern, "skerry status >/tmp/status || true; grep -E "+guest.Quote(pattern)+" /tmp/status || ! cat /tmp/status")
}

// expectWorking waits until each node is healthy, and its pod is Ready and has
// a token that the API takes. No pod may have started again.
func (s *site) expectWorking(t *testing.T) {
	t.Helper()
	for _, n := range s.nodes() {
		harness.Eventually(t, "the API to take the token of the pod on "+n.Name, func() error {
			time.Sleep(5 * time.Second) // asking takes from the processor that does the work
			token, err := n.Try("cat /var/lib/kubelet/pods/*/volumes/*projected/*/token")
			if err == nil {
				_, err = s.server.Try(curlAPI + "/api -f -H 'Authorization: Bearer " + token + "'")
			}
			return err
		})
		s.pods[n.Name] = s.awaitPod(t, n, true).Status.PodIP
		n.awaitHealth(t)
		now := n.call(t, s.pods[n.Name]+":8080").Started
		if before, known := s.started[n.Name]; known && !now.Equal(before) {
			t.Errorf("the pod on %s started again at %s", n.Name, now)
		}
		s.started[n.Name] = now
	}
}

// expectProbes sees a pod's readiness follow its probe, both ways.
func (s *site) expectProbes(t *testing.T, n node) {
	t.Helper()
	n.Run(t, "curl -fsS "+s.pods[n.Name]+":8080/probe/ready/fail")
	s.awaitPod(t, n, false)
	n.Run(t, "curl -fsS "+s.pods[n.Name]+":8080/probe/ready/pass")
	s.awaitPod(t, n, true)
}

func (s *site) awaitPod(t *testing.T, n node, ready bool) (pod corev1.Pod) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the pod on %s to run, with ready %t", n.Name, ready), func() error {
		pod = corev1.Pod{}
		err := s.get(podsRoute+"/"+n.Name, &pod)
		if c := pod.Status.ContainerStatuses; err == nil && (len(c) == 0 || c[0].State.Running == nil || c[0].Ready != ready) {
			err = fmt.Errorf("its containers are %+v", c)
		}
		if err != nil {
			time.Sleep(5 * time.Second)
		}
		return err
	})
	return pod
}

func (s *site) readySince(t *testing.T, n node) string {
	t.Helper()
	var self corev1.Node
	harness.Must(t, s.get("/api/v1/nodes/"+n.Name, &self))
	for _, c := range self.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
			return c.LastTransitionTime.String()
		}
	}
	t.Fatalf("%s is not Ready: %+v", n.Name, self.Status.Conditions)
	return ""
}

func (s *site) get(path string, into any) error {
	text, err := s.server.Try(curlAPI + path + asAdmin)
	if err != nil {
		return err
	}
	return json.NewDecoder(strings.NewReader(text)).Decode(into)
}
