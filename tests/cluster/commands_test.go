package cluster

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"skerry/tests/harness"
)

func TestCommands(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	for _, name := range []string{"kubectl", "ctr", "crictl"} {
		h.Link(t, name, "skerry")
	}
	c := harness.StartCluster(t, h)
	c.RunPod(t, harness.Pod("web", "serve"))

	for _, tool := range []struct{ command, want string }{
		{"kubectl get pods --output=name", "pod/web"},
		{"ctr --namespace=k8s.io images list --quiet", harness.Image},
		{"crictl pods --name=web", "Ready"},
	} {
		args := strings.Fields(tool.command)
		t.Run(args[0], func(t *testing.T) {
			expectText(t, h.Run(t, "skerry", args...), tool.want)
			expectText(t, h.Run(t, args[0], args[1:]...), tool.want)
		})
	}

	t.Run("kubectl prefers KUBECONFIG", func(t *testing.T) {
		h.WriteFile(t, "/tmp/elsewhere", strings.ReplaceAll(h.ReadFile(t, harness.Kubeconfig), ":6443", ":6001"), 0o600)
		expectText(t, h.Run(t, "env", "KUBECONFIG=/tmp/elsewhere", "kubectl", "config", "view"), ":6001")
	})

	t.Run("version", func(t *testing.T) {
		server, err := c.Client.Discovery().ServerVersion()
		harness.Must(t, err)
		if !regexp.MustCompile(`^v1\.37\.\d+\+skerry`).MatchString(server.GitVersion) {
			t.Errorf("the server's version is %s", server.GitVersion)
		}
		upstream, _, _ := strings.Cut(server.GitVersion, "+")
		expectText(t, h.Run(t, "skerry", "version"), upstream)
		for _, line := range []string{"--version", "server --version", "upgrade --version", "token list --version"} {
			expectText(t, h.Run(t, "skerry", strings.Fields(line)...), upstream)
		}
		expectText(t, expectJSON(t, h.Run(t, "skerry", "version", "-o", "json")), upstream)
		expectText(t, c.Kubectl(t, "version"), "Client Version: "+upstream)
		expectText(t, c.Kubectl(t, "get", "nodes"), server.GitVersion)
	})

	t.Run("status", func(t *testing.T) {
		status, text := waitUntilHealthy(t, h), h.Run(t, "skerry", "status")
		for _, name := range []string{
			"control", "datastore", "apiserver", "controller-manager", "scheduler",
			"containerd", "images", "kubelet", "kube-proxy", "network", "dns",
		} {
			if component := status.Component(name); component.State != "ok" {
				t.Errorf("%+v", component)
			}
			expectText(t, text, name)
		}
	})

	t.Run("doctor accepts Skerry's own ports and links", func(t *testing.T) {
		h.Run(t, "skerry", "doctor")
	})
}

func TestCommandsWithNoServer(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)

	t.Run("status", func(t *testing.T) {
		_, err := h.Try("skerry", "status")
		expectError(t, err, "not running", "Fix:")
	})

	t.Run("completion", func(t *testing.T) {
		_, err := h.TryWithInput(h.Run(t, "skerry", "completion", "bash"), "bash", "-ec", "source /dev/stdin; complete -p skerry")
		harness.Must(t, err)
		// The script asks the binary in this way.
		expectText(t, h.Run(t, "skerry", "__complete", "server", "--cluster-"), "--cluster-cidr")
	})

	t.Run("doctor", func(t *testing.T) {
		checks := []string{"kernel", "cgroups", "ports", "programs", "clock", "disk"}
		expectText(t, h.Run(t, "skerry", "doctor"), checks...)
		expectText(t, expectJSON(t, h.Run(t, "skerry", "doctor", "-o", "json")), checks...)

		h.Start(t, "workload", "serve", "-listen=:6443").WaitForLog(t, "listening")
		_, err := h.Try("skerry", "doctor")
		expectError(t, err, "6443", "workload", "--https-listen-port")
	})

	if h.Exists(dataDir) {
		t.Errorf("a report made %s", dataDir)
	}
}

func expectJSON(t *testing.T, text string) string {
	t.Helper()
	if !json.Valid([]byte(text)) {
		t.Errorf("not JSON: %s", text)
	}
	return text
}
