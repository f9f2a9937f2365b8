package cluster

import (
	"strings"
	"testing"

	"skerry/tests/harness"
)

func TestFaultsReportHoldsNoSecret(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	const secret = "findable"
	h := harness.NewHost(t)
	c := harness.StartCluster(t, h, "--token", "a "+secret+" token", "--agent-token", secret+"-for-agents", "--log", "/var/log/skerry.log",
		"--kube-apiserver-arg", "external-hostname="+secret+".example")
	c.Kubectl(t, "create", "secret", "generic", "login", "--from-literal=password="+secret)
	c.RunPod(t, harness.Pod("web", "serve"))
	bootstrap := strings.TrimSpace(h.Run(t, "skerry", "token", "create", "abc123."+secret+"01234567"))
	h.Run(t, "sh", "-c", `{ echo "joined with $0"; cat $1/token $1/agent-token $1/tls/client-admin.key; } >>/var/log/skerry.log`, bootstrap, dataDir+"/server")

	report := func(name string) (file func(string) string) {
		h.Run(t, "skerry", "doctor", "--report", "/var/"+name)
		expectText(t, h.Run(t, "stat", "-c", "%a", "/var/"+name), "600")
		for line := range strings.Lines(h.Run(t, "tar", "xzOf", "/var/"+name)) {
			if strings.Contains(line, secret) || strings.Contains(line, "PRIVATE KEY") {
				t.Errorf("%s has %q", name, line)
			}
		}
		return func(part string) string { return h.Run(t, "tar", "xzOf", "/var/"+name, "skerry-report/"+part) }
	}
	file := report("running.tar.gz")
	for part, text := range map[string]string{
		"status.txt": "apiserver ", "doctor.txt": "cgroups", "cluster/pods.txt": "web ", "containers.txt": "Running", "certificates.txt": "server-ca",
		"settings.json": "external-hostname", "logs/skerry.log": "joined with", "host/addresses.txt": h.IP, "host/nftables.txt": "kube-proxy",
	} {
		expectText(t, file(part), text)
	}
	_, err := h.Try("skerry", "doctor", "--report", "/var/running.tar.gz")
	expectError(t, err, "exists already")

	h.Run(t, "skerry", "killall")
	h.WriteFile(t, "/etc/skerry/config.yaml", "cluster-cidr: nonsense", 0o600)
	file = report("stopped.tar.gz")
	expectText(t, file("status.txt")+file("doctor.txt"), "not running", "cluster-cidr")
}
