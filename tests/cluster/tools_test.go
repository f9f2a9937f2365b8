package cluster

import (
	"os"
	"strings"
	"testing"

	"skerry/tests/harness"
	"skerry/tests/standin"
)

// toolsDir is filled by scripts/tools.sh.
const toolsDir = ".cache/tools/"

// toolSite is a cluster whose pods all run on an agent, and a user's laptop.
type toolSite struct {
	*harness.Cluster
	edge, laptop *harness.Host
	registry     *standin.Registry
	images       map[string]bool
}

func TestTools(t *testing.T) {
	harness.Slow(t, "tools")
	c := harness.StartCluster(t, harness.NewHost(t), "--node-taint=server:NoSchedule")
	site := toolSite{edge: c.LAN.NewHost(t, "edge"), laptop: c.LAN.NewHost(t, "laptop"), images: map[string]bool{}}
	site.registry = standin.NewRegistry(t, site.laptop)
	site.registry.Add(t, "busybox", standin.Image{Layers: []standin.Files{standin.Busybox(t)}})
	site.registry.Serve(t, site.edge)
	c.AddAgent(t, site.edge)
	site.laptop.WriteFile(t, "/tmp/kubeconfig", strings.Replace(c.ReadFile(t, harness.Kubeconfig), "127.0.0.1", c.IP, 1), 0o600)
	site.laptop.Env = []string{"KUBECONFIG=/tmp/kubeconfig", "HOME=/tmp"}

	for _, tool := range []struct {
		name  string
		check func(toolSite, *testing.T)
	}{
		{"kubectl", toolSite.checkKubectl},
		{"helm", toolSite.checkHelm},
		{"operator", toolSite.checkOperator},
		{"csi", toolSite.checkCSI},
		{"dra", toolSite.checkDRA},
		{"prometheus", toolSite.checkPrometheus},
		{"scheduler", toolSite.checkScheduler},
		{"cloud", toolSite.checkCloud},
	} {
		t.Run(tool.name, func(t *testing.T) {
			site.Cluster = c.InNewNamespace(t)
			defer site.logPodsOnFailure(t)
			tool.check(site, t)
		})
	}
}

func (s toolSite) logPodsOnFailure(t *testing.T) {
	if !t.Failed() {
		return
	}
	pods, _ := s.TryKubectl("", "get", "pods", "--output=name") // then there are none to show
	for pod := range strings.FieldsSeq(pods) {
		out, err := s.TryKubectl("", "logs", pod, "--all-containers", "--tail=20")
		t.Logf("--- %s: %v\n%s", pod, err, out)
	}
	out, err := s.TryKubectl("", "events")
	t.Logf("--- events: %v\n%s", err, out)
}

func toolFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(harness.InRepository(path))
	harness.Must(t, err)
	return string(data)
}

// serveImages offers each program as the image images.test/PROGRAM:v1.
func (s toolSite) serveImages(t *testing.T, programs ...string) {
	for _, program := range programs {
		if !s.images[program] {
			files := standin.Files{"/" + program: standin.Copy(t, toolsDir+"bin/"+program)}
			s.registry.Add(t, "images.test/"+program+":v1", standin.Image{Layers: []standin.Files{files}, Entrypoint: []string{"/" + program}})
			s.images[program] = true
		}
	}
}

// deploy applies a file of testdata/tools, with $NAMESPACE and the given pairs replaced.
func (s toolSite) deploy(t *testing.T, name string, pairs ...string) {
	t.Helper()
	s.Apply(t, strings.NewReplacer(append(pairs, "$NAMESPACE", s.Namespace)...).Replace(toolFile(t, "tests/cluster/testdata/tools/"+name)))
}

// grant binds roles of the cluster to the namespace's default service account.
func (s toolSite) grant(t *testing.T, roles ...string) {
	t.Helper()
	for _, role := range roles {
		s.Kubectl(t, "create", "clusterrolebinding", s.Namespace+"-"+role, "--clusterrole="+role, "--serviceaccount="+s.Namespace+":default")
	}
}

// await waits until a JSONPath of an object has exactly that value.
func (s toolSite) await(t *testing.T, object, path, want string) {
	t.Helper()
	awaitKubectl(t, s.Cluster, "<"+want+">", "get", object, "--output=jsonpath=<"+path+">")
}
