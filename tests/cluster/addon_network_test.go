package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

// doorSite is a server, an agent and a host outside the cluster. Its pods and
// hosts answer on doorPorts.
type doorSite struct {
	*harness.Cluster
	edge, outside *harness.Host
	// guests is a second namespace, which has pod "guest".
	guests *harness.Cluster
	// ip has the pods' addresses.
	ip map[string]string
	// whole is the test that processes must last for.
	whole *testing.T
}

var doorPorts = []string{"doors", "7000", "7001", "7002", "7003", "7004"}

func TestAddonNetwork(t *testing.T) {
	harness.Slow(t, "addons")
	t.Parallel()
	s := newDoorSite(t)
	t.Run("load balancer", s.checkBalancers)
	t.Run("custom DNS", s.checkCustomDNS)
	t.Run("ingress policy", s.checkIngressPolicy)
	t.Run("egress policy", s.checkEgressPolicy)
	t.Run("a new pod is never open", s.checkNewPods)
	t.Run("other nodes' pods stay private", s.checkPrivacy)
	t.Run("firewall flush", s.checkFlush)
	t.Run("offline power cut", s.checkOfflineBoot)
	t.Run("the last policy goes", s.checkLastPolicy)
}

func newDoorSite(t *testing.T) *doorSite {
	c := harness.StartCluster(t, harness.NewHost(t), "--offline-grace=forever")
	s := &doorSite{Cluster: c, edge: c.LAN.NewHost(t, "edge"), outside: c.LAN.NewHost(t, "outside"), guests: c.InNewNamespace(t), ip: map[string]string{}, whole: t}
	for _, h := range []*harness.Host{s.outside, s.Host} {
		h.Start(t, "workload", doorPorts...).WaitForLog(t, "listening")
	}
	s.edge.AddWorkloadImages(t)
	s.edge.Sync(t)
	c.AddAgent(t, s.edge)
	nodes := map[string]string{"db": "edge", "web": "edge", "near": "edge", "far": "server", "guest": "server"}
	for name, node := range nodes {
		pod := harness.PodOn(node, name, doorPorts...)
		// The name has another number in one pod.
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "sql", ContainerPort: 7000}}
		if name == "far" {
			pod.Spec.Containers[0].Ports[0].ContainerPort = 7002
			pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: "only-for-far"}}
		}
		s.homeOf(name).CreatePod(t, pod)
	}
	for name := range nodes {
		s.ip[name] = s.homeOf(name).WaitForPod(t, name, "to be ready", harness.IsReady).Status.PodIP
	}
	return s
}

func (s *doorSite) homeOf(pod string) *harness.Cluster {
	if pod == "guest" {
		return s.guests
	}
	return s.Cluster
}

// A knocker runs the workload somewhere.
type knocker func(args ...string) (string, error)

func (s *doorSite) inPod(pod string) knocker {
	return func(args ...string) (string, error) { return s.homeOf(pod).Exec(pod, args...) }
}

func knockerOn(h *harness.Host) knocker {
	return func(args ...string) (string, error) { return h.Try("workload", args...) }
}

// doorsAt turns doors such as tcp/7000 into targets at an address.
func doorsAt(ip, doors string) (targets []string) {
	for door := range strings.FieldsSeq(doors) {
		targets = append(targets, strings.Replace(door, "/", "/"+ip+":", 1))
	}
	return targets
}

// onlyOpen checks that knock's output has just the given targets.
func onlyOpen(out string, open []string) error {
	var got []string
	for line := range strings.Lines(out) {
		got = append(got, strings.Fields(line)[0])
	}
	slices.Sort(got)
	if want := slices.Sorted(slices.Values(open)); !slices.Equal(got, want) {
		return fmt.Errorf("%q answer, want %q", got, want)
	}
	return nil
}

// expect waits until some targets answer while others do not, and returns the answers.
func (k knocker) expect(t *testing.T, open []string, closed ...[]string) (out string) {
	t.Helper()
	all := slices.Concat(open, slices.Concat(closed...))
	slices.Sort(all)
	harness.Eventually(t, "the right doors to be open", func() (err error) {
		out, err = k(append([]string{"knock"}, slices.Compact(all)...)...)
		return errors.Join(err, onlyOpen(out, open))
	})
	return out
}

// balance makes a load balancer for pod "web".
func (s *doorSite) balance(t *testing.T, name string, port int, labels, spec string) {
	t.Helper()
	s.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: %s, labels: {%s}}
spec:
  type: LoadBalancer
  selector: {app: web}
  ports: [{name: tcp, port: %[3]d, targetPort: 7000}, {name: udp, port: %[3]d, targetPort: 7000, protocol: UDP}]
  %s`, name, labels, port, spec))
}

func (s *doorSite) checkBalancers(t *testing.T) {
	outside := knockerOn(s.outside)
	both := func(doors string) []string { return append(doorsAt(s.IP, doors), doorsAt(s.edge.IP, doors)...) }
	expectStatus := func(t *testing.T, name string, ips ...string) {
		t.Helper()
		awaitKubectl(t, s.Cluster, "<"+strings.Join(ips, " ")+">", "get", "service", name, "--output=jsonpath=<{.status.loadBalancer.ingress[*].ip}>")
	}
	expectEvent := func(t *testing.T, name, text string) {
		t.Helper()
		awaitKubectl(t, s.Cluster, text, "get", "events", "--field-selector=involvedObject.name="+name)
	}
	t.Run("TCP and UDP on both nodes", func(t *testing.T) {
		s.balance(t, "plain", 9000, "", "")
		expectStatus(t, "plain", s.IP, s.edge.IP)
		for _, from := range []knocker{outside, s.inPod("far"), knockerOn(s.edge)} {
			from.expect(t, both("tcp/9000 udp/9000"))
		}
	})
	t.Run("local traffic keeps the client's address", func(t *testing.T) {
		s.balance(t, "local", 9001, "", "externalTrafficPolicy: Local")
		expectStatus(t, "local", s.edge.IP)
		out := outside.expect(t, doorsAt(s.edge.IP, "tcp/9001 udp/9001"), both("tcp/9001 udp/9001"))
		expectText(t, out, "tcp/"+s.edge.IP+":9001 web "+s.outside.IP, "udp/"+s.edge.IP+":9001 web "+s.outside.IP)
	})
	t.Run("source ranges", func(t *testing.T) {
		s.balance(t, "theirs", 9002, "", "loadBalancerSourceRanges: [198.51.100.0/24]")
		s.balance(t, "ours", 9003, "", "loadBalancerSourceRanges: ["+s.outside.IP+"/32]")
		expectStatus(t, "theirs", s.IP, s.edge.IP)
		outside.expect(t, both("tcp/9003 udp/9003"), both("tcp/9002 udp/9002"))
	})
	t.Run("pools", func(t *testing.T) {
		const pool = "svccontroller.k3s.cattle.io/lbpool"
		s.balance(t, "pooled", 9004, pool+": front", "")
		expectEvent(t, "pooled", "No node may answer")
		s.Kubectl(t, "label", "node", "server", pool+"=front")
		expectStatus(t, "pooled", s.IP)
		outside.expect(t, doorsAt(s.IP, "tcp/9004"), both("tcp/9004"))
	})
	t.Run("a taken port waits its turn", func(t *testing.T) {
		s.balance(t, "first", 9005, "", "")
		expectStatus(t, "first", s.IP, s.edge.IP)
		s.balance(t, "another", 9005, "", "")
		expectEvent(t, "another", "port 9005/TCP of node edge is taken by Service default/first")
		expectStatus(t, "another")
		s.Kubectl(t, "delete", "service", "first")
		expectStatus(t, "another", s.IP, s.edge.IP)
		outside.expect(t, both("tcp/9005"))
		s.Kubectl(t, "patch", "service", "another", "--patch", `{"spec":{"type":"ClusterIP"}}`)
		outside.expect(t, both("tcp/9000"), both("tcp/9005"))
	})
	t.Run("Skerry's own port is refused", func(t *testing.T) {
		s.balance(t, "greedy", 6443, "", "")
		expectEvent(t, "greedy", "port 6443/TCP of node server is taken by Skerry itself")
		expectStatus(t, "greedy")
	})
}

func (s *doorSite) checkCustomDNS(t *testing.T) {
	s.outside.Start(t, "workload", "resolver", s.outside.IP+":53", siteName, siteAddress).WaitForLog(t, "listening")
	system := *s.Cluster
	system.Namespace = "kube-system"
	customize := func(extra string) {
		system.Apply(t, `
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns-custom}
data:
  till.override: |
    hosts {
      192.0.2.201 till.shop.test
      fallthrough
    }
  site.server: |
    site.test:53 {
      errors
      reload
      forward . `+s.outside.IP+`
    }
  `+extra)
	}
	expectNames := func() {
		t.Helper()
		for _, pod := range []string{"near", "far"} {
			expectInPod(t, s.Cluster, pod, "192.0.2.201", "lookup", "till.shop.test.")
			expectInPod(t, s.Cluster, pod, siteAddress, "lookup", siteName+".")
			expectInPod(t, s.Cluster, pod, "10.43.0.1", "lookup", "kubernetes")
		}
	}
	customize("")
	expectNames()
	for broken, cause := range map[string]string{`bad.server: "open.test {"`: "bad.server", "bad.override: nonesuch": "nonesuch"} {
		customize(broken)
		harness.Eventually(t, "status to name "+cause, func() error {
			status, err := s.edge.Status()
			return errors.Join(err, harness.Contains(fmt.Sprint(status.Component("dns")), "warning", "coredns-custom", cause))
		})
		expectNames()
	}
	system.Kubectl(t, "delete", "configmap", "coredns-custom")
	harness.Eventually(t, "the custom name to go", func() error {
		if out, err := s.Exec("near", "lookup", "till.shop.test."); err == nil {
			return errors.New(out)
		}
		return nil
	})
	expectInPod(t, s.Cluster, "near", "10.43.0.1", "lookup", "kubernetes")
}
