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

const everyDoor = "tcp/7000 tcp/7001 tcp/7002 tcp/7003 tcp/7004 udp/7000 udp/7001"

func (s *doorSite) applyPolicy(t *testing.T, name, spec string) {
	t.Helper()
	s.Apply(t, "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: "+name+"}\nspec:"+spec)
}

func (s *doorSite) guardDB(t *testing.T) {
	s.applyPolicy(t, "db", fmt.Sprintf(`
  podSelector: {matchLabels: {app: db}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: near}}}]
      ports: [{port: sql}]
    - from: [{podSelector: {matchExpressions: [{key: app, operator: In, values: [far, guest]}]}}]
      ports: [{port: 7001, endPort: 7002}, {port: 7000, protocol: UDP}]
    - from: [{namespaceSelector: {matchLabels: {team: guests}}}]
      ports: [{port: 7003}]
    - from: [{ipBlock: {cidr: 10.42.0.0/16, except: [%s/32]}}]
      ports: [{port: 7004}]`, s.ip["far"]))
}

func (s *doorSite) confineNear(t *testing.T) {
	s.applyPolicy(t, "near", fmt.Sprintf(`
  podSelector: {matchExpressions: [{key: app, operator: In, values: [near, new-on-edge, new-on-server]}]}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchExpressions: [{key: app, operator: In, values: [far, db]}]}}]
      ports: [{port: sql}, {port: 7001}]
    - to: [{ipBlock: {cidr: 192.0.2.0/24, except: [%s/32]}}]
      ports: [{port: 7000}, {port: 7001, protocol: UDP}]`, s.IP))
}

func (s *doorSite) checkIngressPolicy(t *testing.T) {
	var ports []string
	for i, door := range strings.Fields(everyDoor) {
		protocol, port, _ := strings.Cut(door, "/")
		ports = append(ports, fmt.Sprintf("{name: p%d, protocol: %s, port: %s}", i, strings.ToUpper(protocol), port))
	}
	s.Apply(t, "apiVersion: v1\nkind: Service\nmetadata: {name: db}\nspec: {selector: {app: db}, ports: ["+strings.Join(ports, ", ")+"]}")
	service := s.Kubectl(t, "get", "service", "db", "--output=jsonpath={.spec.clusterIP}")
	db := func(doors string) []string { return append(doorsAt(s.ip["db"], doors), doorsAt(service, doors)...) }
	s.inPod("far").expect(t, db(everyDoor))

	s.guardDB(t)
	for pod, open := range map[string]string{"near": "tcp/7000 tcp/7004", "web": "tcp/7004", "far": "tcp/7001 tcp/7002 udp/7000", "guest": "tcp/7004", "db": everyDoor} {
		t.Run("from "+pod, func(t *testing.T) { s.inPod(pod).expect(t, db(open), db(everyDoor)) })
	}
	t.Run("from its node", func(t *testing.T) { knockerOn(s.edge).expect(t, db(everyDoor)) })
	t.Run("labels change", func(t *testing.T) {
		s.Kubectl(t, "label", "namespace", s.guests.Namespace, "team=guests")
		s.inPod("guest").expect(t, db("tcp/7003 tcp/7004"), db(everyDoor))
		s.Kubectl(t, "label", "pod", "far", "app=other", "--overwrite")
		defer s.Kubectl(t, "label", "pod", "far", "app=far", "--overwrite")
		s.inPod("far").expect(t, doorsAt(s.ip["web"], "tcp/7000"), db(everyDoor))
	})
	// The node's own address must not become a way in for others.
	t.Run("through a load balancer", func(t *testing.T) {
		s.Kubectl(t, "expose", "pod", "db", "--name=db-shut", "--type=LoadBalancer", "--port=9010", "--target-port=7000")
		s.balance(t, "web-open", 9011, "", "")
		knockerOn(s.outside).expect(t, append(doorsAt(s.IP, "tcp/9011"), doorsAt(s.edge.IP, "tcp/9011")...), doorsAt(s.IP, "tcp/9010"), doorsAt(s.edge.IP, "tcp/9010"))
	})
}

func (s *doorSite) checkEgressPolicy(t *testing.T) {
	s.guardDB(t)
	s.confineNear(t)
	s.expectConfined(t, s.inPod("near"), true)
	out, err := s.Exec("near", "knock", "tcp/10.43.0.10:53")
	harness.Must(t, errors.Join(err, onlyOpen(out, nil)))
	s.applyPolicy(t, "dns", `
  podSelector: {matchLabels: {app: near}}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
          podSelector: {matchLabels: {k8s-app: kube-dns}}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]`)
	expectInPod(t, s.Cluster, "near", "10.43.0.1", "lookup", "kubernetes")
	s.inPod("near").expect(t, doorsAt("10.43.0.10", "tcp/53"), doorsAt(s.edge.IP, "tcp/10250"))
}

// expectConfined checks what pod "near" reaches under both policies.
func (s *doorSite) expectConfined(t *testing.T, near knocker, online bool) {
	t.Helper()
	open := append(doorsAt(s.ip["db"], "tcp/7000"), doorsAt(s.outside.IP, "tcp/7000 udp/7001")...)
	if online {
		open = append(open, doorsAt(s.ip["far"], "tcp/7001 tcp/7002")...)
	}
	var all []string
	for _, ip := range []string{s.ip["db"], s.ip["web"], s.ip["far"], s.ip["guest"], s.outside.IP, s.IP} {
		all = append(all, doorsAt(ip, everyDoor)...)
	}
	near.expect(t, open, all)
}

func (s *doorSite) checkNewPods(t *testing.T) {
	s.guardDB(t)
	s.confineNear(t)
	s.expectConfined(t, s.inPod("near"), true)
	nodes := []string{"edge", "server"}
	for _, node := range nodes {
		pod := harness.PodOn(node, "new-on-"+node, slices.Concat([]string{"knock"}, doorsAt(s.outside.IP, "tcp/7000 tcp/7001 udp/7000"), doorsAt(s.ip["web"], everyDoor))...)
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		s.CreatePod(t, pod)
	}
	for _, node := range nodes {
		s.WaitForPod(t, "new-on-"+node, "to finish", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
		harness.Must(t, onlyOpen(s.Kubectl(t, "logs", "new-on-"+node), doorsAt(s.outside.IP, "tcp/7000")))
	}
}

func (s *doorSite) checkPrivacy(t *testing.T) {
	s.guardDB(t)
	asEdge := func(args ...string) []string { return append(args, "--as=system:node:edge", "--as-group=system:nodes") }
	s.Kubectl(t, asEdge("get", "pod", "db")...)
	for _, args := range [][]string{{"get", "pod", "far"}, {"get", "pods"}} {
		_, err := s.TryKubectl("", asEdge(args...)...)
		expectError(t, err, "Forbidden")
	}
	documents := asEdge("get", "configmaps", "--namespace=skerry-system", "--output=yaml")
	awaitKubectl(t, s.Cluster, s.ip["far"], documents...)
	if out := s.Kubectl(t, documents...); strings.Contains(out, "only-for-far") || strings.Contains(out, harness.Image) {
		t.Errorf("a node can read parts of another's pods:\n%s", out)
	}
}

func (s *doorSite) checkFlush(t *testing.T) {
	s.guardDB(t)
	s.confineNear(t)
	s.expectConfined(t, s.inPod("near"), true)
	s.edge.Run(t, "nft", "flush", "ruleset")
	s.expectConfined(t, s.inPod("near"), true)
}

func (s *doorSite) checkOfflineBoot(t *testing.T) {
	s.guardDB(t)
	s.confineNear(t)
	s.balance(t, "lasting", 9020, "", "")
	balanced := doorsAt(s.edge.IP, "tcp/9020 udp/9020")
	knockerOn(s.outside).expect(t, balanced)
	// A node saves its cache before it starts a container.
	s.RunPod(t, harness.PodOn("edge", "last", "serve"))

	s.LAN.Partition(t, []*harness.Host{s.edge}, []*harness.Host{s.Host})
	defer s.LAN.Heal(t)
	cutPowerAndBoot(t, s.edge)
	s.edge.StartAgent(s.whole).Process.WaitForLog(t, harness.ReadyLine)
	near := waitForContainers(t, s.edge, "near", 1)[0]
	s.expectConfined(t, func(args ...string) (string, error) {
		out, err := s.edge.Try("skerry", append([]string{"crictl", "exec", "--sync", near, "/workload"}, args...)...)
		return strings.TrimSpace(out), err
	}, false)
	knockerOn(s.outside).expect(t, balanced)
}

func (s *doorSite) checkLastPolicy(t *testing.T) {
	s.guardDB(t)
	expectTable := func(want bool) {
		t.Helper()
		for _, h := range []*harness.Host{s.Host, s.edge} {
			harness.Eventually(t, fmt.Sprint("the policy table on ", h.Name, " to exist: ", want), func() error {
				if tables := h.Run(t, "nft", "list", "tables"); strings.Contains(tables, "skerry-policy") != want {
					return errors.New(tables)
				}
				return nil
			})
		}
	}
	expectTable(true)
	s.Kubectl(t, "delete", "networkpolicies", "--all")
	expectTable(false)
	s.inPod("far").expect(t, doorsAt(s.ip["db"], everyDoor))
	awaitKubectl(t, s.Cluster, "<>", "get", "configmaps", "--namespace=skerry-system", "--selector=skerry.internal/document=pods", "--output=jsonpath=<{.items[*].metadata.name}>")
}
