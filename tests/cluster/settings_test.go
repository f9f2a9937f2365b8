package cluster

import (
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

const configFile = "/etc/skerry/config.yaml"

func TestSettingsReachTheCluster(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	h.WriteFile(t, configFile, `
cluster-cidr: 10.60.0.0/16
service-cidr: 10.61.0.0/16
cluster-dns: 10.61.0.53
cluster-domain: replaced.test
https-listen-port: 7000
node-label: [from-file=yes]
node-taint: ["site=north:PreferNoSchedule"]
kubelet-arg: [max-pods=33, config=/etc/skerry/kubelet.yaml]
kube-apiserver-arg: [feature-gates=NativeHistograms=true]
node-external-ip: 198.51.100.7
advertise-address: `+h.IP+`
`, 0o600)
	h.WriteFile(t, "/etc/skerry/kubelet.yaml", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nregisterWithTaints: []\n", 0o600)
	// As Notepad saves it.
	h.WriteFile(t, configFile+".d/10-site.yaml", "\ufeffcluster-domain: site.test\r\nnode-label+: [from-drop-in=yes]\r\n", 0o600)
	h.Env = []string{"SKERRY_NODE_NAME=named", "K3S_NODE_NAME=outranked", "K3S_KUBECONFIG_MODE=640"}
	c := harness.StartCluster(t, h, "--https-listen-port=7443", "--shim-per-pod")

	expectText(t, c.Config.Host, ":7443")
	node, err := c.Client.CoreV1().Nodes().Get(t.Context(), "named", metav1.GetOptions{})
	harness.Must(t, err)
	if node.Labels["from-file"] != "yes" || node.Labels["from-drop-in"] != "yes" {
		t.Errorf("the node's labels are %v", node.Labels)
	}
	if !slices.Contains(node.Spec.Taints, corev1.Taint{Key: "site", Value: "north", Effect: corev1.TaintEffectPreferNoSchedule}) {
		t.Errorf("the node's taints are %v", node.Spec.Taints)
	}
	if log := c.Server.Log(t); strings.Contains(log, "register-with-taints") {
		t.Errorf("the kubelet was given a deprecated flag:\n%s", log)
	}
	if !slices.Contains(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "198.51.100.7"}) {
		t.Errorf("the node's addresses are %v", node.Status.Addresses)
	}
	if pods := node.Status.Capacity.Pods().Value(); pods != 33 {
		t.Errorf("the node takes %d pods, want 33", pods)
	}
	kubeconfig, err := os.Stat(h.Path(harness.Kubeconfig))
	harness.Must(t, err)
	if mode := kubeconfig.Mode().Perm(); mode != 0o640 {
		t.Errorf("the kubeconfig has mode %o, want 640", mode)
	}

	expectText(t, runBehindService(t, c, harness.Pod("web", "serve")), "http://10.61.")
	c.RunPod(t, harness.Pod("client", "serve"))
	if reply := c.CallFromPod(t, "client", "http://web.default.svc.site.test"); !strings.HasPrefix(reply.Client, "10.60.") {
		t.Errorf("the client's address is %s", reply.Client)
	}
	expectInPod(t, c, "client", "nameserver 10.61.0.53", "cat", "/etc/resolv.conf")
	expectInPod(t, c, "client", "gitVersion", "api", "kubernetes.default.svc.site.test", "/version")
	expectShims(t, c, 2)

	// Skerry turns this gate off, and the kubelet was not told otherwise.
	const gate = `kubernetes_feature_enabled{name="NativeHistograms",stage="BETA"} `
	expectText(t, c.Kubectl(t, "get", "--raw=/metrics"), gate+"1")
	expectText(t, c.Kubectl(t, "get", "--raw=/api/v1/nodes/named/proxy/metrics"), gate+"0")
}

func TestBadSettingsChangeNothing(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, config, busy string
		flags, want        []string
	}{
		{name: "busy API port", busy: ":6443", want: []string{"6443", "workload", "--https-listen-port"}},
		{name: "busy kubelet port", busy: ":10250", want: []string{"10250", "workload"}},
		{name: "ranges overlap", flags: []string{"--cluster-cidr=10.0.0.0/8"}, want: []string{"10.0.0.0/8", "overlaps", "10.43.0.0/16"}},
		{name: "range overlaps the LAN", flags: []string{"--cluster-cidr=192.0.0.0/16"}, want: []string{"overlaps", "192.0.2.0/24", "eth0"}},
		{name: "wrong value", config: "debug: false\ncluster-cidr: banana\n", want: []string{configFile + ":2", "banana"}},
		{name: "Docker", flags: []string{"--docker"}, want: []string{"docker"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := harness.NewHost(t)
			if test.config != "" {
				h.WriteFile(t, configFile, test.config, 0o600)
			}
			if test.busy != "" {
				h.Start(t, "workload", "serve", "-listen="+test.busy).WaitForLog(t, "listening")
			}
			const describeNetwork = "ls /sys/class/net; cat /proc/net/route /proc/sys/net/ipv4/ip_forward; nft list ruleset"
			before := h.Run(t, "sh", "-ec", describeNetwork)

			expectRefusal(t, h, test.flags, append(test.want, "Fix:")...)

			if after := h.Run(t, "sh", "-ec", describeNetwork); after != before {
				t.Errorf("the network changed from:\n%s\nto:\n%s", before, after)
			}
			for _, path := range []string{dataDir, "/var/lib/kubelet", harness.Kubeconfig} {
				if h.Exists(path) {
					t.Errorf("%s was made", path)
				}
			}
		})
	}
}

func TestUnknownKeySuggestsTheNearest(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	h.WriteFile(t, configFile, "node-lable: [a=b]\n", 0o600)
	server := h.Start(t, "skerry", "server")
	server.WaitForLog(t, "node-label")
	expectText(t, server.Log(t), configFile+":1", "node-lable")
}
