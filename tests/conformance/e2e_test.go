package conformance

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"skerry/tests/harness"
	"skerry/tests/standin"
)

// workDir holds what scripts/conformance.sh builds.
var workDir = harness.InRepository(".cache/conformance")

func built(program string) string { return filepath.Join(workDir, "bin", program) }

func askE2E(t *testing.T, flag string) string {
	t.Helper()
	out, err := exec.Command(built("e2e.test"), flag).Output()
	harness.Must(t, err)
	return string(out)
}

// listTests returns the names of upstream's tests that match a pattern.
func listTests(t *testing.T, pattern string) []string {
	t.Helper()
	var all []string
	for _, line := range regexp.MustCompile(`(?m)^ +\S+:\d+: (.*)$`).FindAllStringSubmatch(askE2E(t, "--list-tests"), -1) {
		all = append(all, line[1])
	}
	tests, _ := split(all, regexp.MustCompile(pattern))
	return tests
}

// cluster is a server and two agents with default settings, as seen from a
// fourth host, which also holds the registry.
type cluster struct {
	client *harness.Host
	// home holds the kubeconfig and kubectl.
	home string
}

func startCluster(t *testing.T, addImages func(*testing.T, *standin.Registry)) *cluster {
	lan := harness.NewNetwork(t)
	c := &cluster{client: lan.NewHost(t, "client"), home: t.TempDir()}
	registry := standin.NewRegistry(t, c.client)
	addImages(t, registry)
	newNode := func(name string) *harness.Host {
		h := lan.NewHost(t, name)
		registry.Serve(t, h)
		return h
	}
	// The tests write in bursts and then time out, so a disk that all hosts share
	// would decide them. Other suites see to durability.
	first := newNode("server")
	first.Run(t, "mount", "-t", "tmpfs", "-o", "X-mount.mkdir,mode=700", "tmpfs", "/var/lib/skerry/server")
	server := harness.StartCluster(t, first)
	server.AddAgent(t, newNode("agent-1"))
	server.AddAgent(t, newNode("agent-2"))

	kubeconfig := strings.ReplaceAll(server.ReadFile(t, harness.Kubeconfig), server.Config.Host, server.URL())
	harness.Must(t, os.WriteFile(filepath.Join(c.home, "kubeconfig"), []byte(kubeconfig), 0o600))
	harness.Must(t, os.Symlink(harness.SkerryBinary(), filepath.Join(c.home, "kubectl")))
	return c
}

// run runs the named tests, procs at a time, and returns the path of their log.
func (c *cluster) run(t *testing.T, lane string, tests []string, procs int, results *results) string {
	log, err := os.Create(filepath.Join(results.dir, time.Now().UTC().Format("20060102-150405-")+lane+".log"))
	harness.Must(t, err)
	defer log.Close()
	report := filepath.Join(t.TempDir(), "report.json")

	// Only with several processes does ginkgo print a test's result next to its
	// name. It still runs [Serial] tests one by one.
	cmd := exec.Command(built("ginkgo"), "-v", "--no-color", "--silence-skips", "--timeout=6h",
		fmt.Sprint("--procs=", max(2, min(procs, len(tests)))), "--focus="+exactly(tests),
		"--output-dir="+filepath.Dir(report), "--json-report="+filepath.Base(report),
		built("e2e.test"), "--", "--provider=skeleton")
	cmd.Env = []string{"HOME=" + c.home, "KUBECONFIG=" + filepath.Join(c.home, "kubeconfig"), "PATH=" + c.home + ":/usr/bin:/bin"}
	output, err := cmd.StdoutPipe()
	harness.Must(t, err)
	cmd.Stderr = log
	harness.Must(t, c.client.Do(cmd.Start))

	seen := newAttempt(t, results, tests)
	seen.follow(io.TeeReader(output, log))
	if err := cmd.Wait(); err != nil {
		t.Errorf("ginkgo: %v; see %s", err, log.Name())
	}
	seen.readReport(report)
	return log.Name()
}

// exactly is the focus that selects the named tests and no others.
func exactly(tests []string) string {
	var quoted []string
	for _, test := range tests {
		quoted = append(quoted, regexp.QuoteMeta(test))
	}
	return "^Kubernetes e2e suite (?:" + strings.Join(quoted, "|") + ")$"
}
