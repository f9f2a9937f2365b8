package cluster

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"skerry/internal/nshost"
	"skerry/internal/wire"
	"skerry/tests/harness"
)

// capMemory limits all that runs on a host. The check fails if the kernel has killed any of it.
func capMemory(t *testing.T, h *harness.Host, mebibytes int) (check func(*testing.T)) {
	limit, events := "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.events"
	if !h.Exists(limit) {
		limit, events = "/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.oom_control"
	}
	harness.Must(t, os.WriteFile(h.Path(limit), []byte(strconv.Itoa(mebibytes<<20)), 0))
	own := func(t *testing.T) []nshost.Process {
		return hostProcesses(t, h, func(p nshost.Process) bool {
			return len(p.Args) > 1 && (p.Args[1] == "server" || p.Args[1] == "agent" || p.Args[1] == "control")
		})
	}
	before := own(t)
	if len(before) == 0 {
		t.Fatal("Skerry is not running")
	}
	return func(t *testing.T) {
		t.Helper()
		expectText(t, h.ReadFile(t, events), "oom_kill 0\n")
		now := own(t)
		if fmt.Sprint(now) != fmt.Sprint(before) {
			t.Errorf("the processes were %v, and are %v", before, now)
		}
		for _, p := range now {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID)) // it is only for the log
			t.Logf("%s: %s", p.Args[1], bytes.Fields(bytes.Join(regexp.MustCompile(`(VmHWM|RssAnon):\s*\d+`).FindAll(status, -1), []byte(" "))))
		}
	}
}

func tarWith(t *testing.T, namesAndTexts ...string) string {
	var out strings.Builder
	w := tar.NewWriter(&out)
	for i := 0; i < len(namesAndTexts); i += 2 {
		harness.Must(t, w.WriteHeader(&tar.Header{Name: namesAndTexts[i], Size: int64(len(namesAndTexts[i+1]))}))
		_, err := io.WriteString(w, namesAndTexts[i+1])
		harness.Must(t, err)
	}
	harness.Must(t, w.Close())
	return out.String()
}

// largeDefinition has three lines for each field.
func largeDefinition(number, fields int) string {
	var text strings.Builder
	head, _, _ := strings.Cut(strings.ReplaceAll(gadgetDefinition, "GROUP", fmt.Sprintf("g%d.example.com", number)), "  versions:")
	text.WriteString("---\n" + head + "  versions:\n  - name: v1\n    served: true\n    storage: true\n    schema:\n      openAPIV3Schema:\n        type: object\n        properties:\n")
	for i := range fields {
		fmt.Fprintf(&text, "          field%d:\n            type: string\n            description: This says what the field is for and what it may hold and what happens without it.\n", i)
	}
	return text.String()
}

func TestFaultsInput(t *testing.T) {
	harness.Slow(t, "faults")
	t.Parallel()
	h := harness.NewHost(t)
	h.WriteFile(t, configFile, "\ufeffwrite-kubeconfig-mode: 0640\r\ntls-san: a.test,b.test\r\n", 0o600)
	h.WriteFile(t, "/etc/skerry/registries.yaml", "\ufeffmirrors: {docker.io: {endpoint: ['https://m.test:5000']}}\r\nconfigs:\r\n  docker.io: {tls: {insecure_skip_verify: true}}\r\n", 0o600)
	c := harness.StartCluster(t, h)
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	url := runBehindService(t, c, harness.PodOn("edge", "web", "serve"))
	run := h.Call(t, url)
	checkServer, checkEdge := capMemory(t, h, 512), capMemory(t, edge.Host, 256)
	survives := func(name string, do func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			do(t)
			checkServer(t)
			checkEdge(t)
			expectSameRun(t, run, h.Call(t, url))
		})
	}

	survives("settings as people write them", func(t *testing.T) {
		expectText(t, h.Run(t, "stat", "--format=%a", harness.Kubeconfig), "640")
		for _, name := range []string{"a.test", "b.test"} {
			c.Kubectl(t, "--tls-server-name", name, "get", "nodes")
		}
		expectText(t, c.Server.Log(t), `put them under configs."m.test:5000"`)
	})
	survives("manifests past a limit", func(t *testing.T) { checkManifestLimits(t, manifestFolder{c}) })
	survives("image lists and archives", func(t *testing.T) {
		const dir = dataDir + "/agent/images/"
		for _, file := range [][3]string{
			{"long.txt", strings.Repeat("a\n", 500_000), "more than 5000 names"},
			{"large.txt", strings.Repeat("a", 2<<20), "larger than the limit"},
			{"dense.tar", tarWith(t, "oci-layout", `{"imageLayoutVersion":"1.0.0"}`, "index.json", `{"manifests":[`+strings.Repeat("{},", 1<<20)+"{}]}"), "more than 100000 values"},
		} {
			edge.WriteFile(t, dir+file[0], file[1], 0o600)
			waitForProblem(t, edge.Host, file[0], file[2])
			harness.Must(t, os.Remove(edge.Path(dir+file[0])))
		}
	})
	survives("bundles, snapshots and settings", func(t *testing.T) {
		for _, file := range [][3]string{
			{"bundle apply", tarWith(t, "index.json", `{"entries":[`+strings.Repeat("{},", 5<<20)+"{}]}"), "more than 250000 values"},
			{"snapshot verify", string(binary.AppendUvarint([]byte("skerry-snapshot 1\n"), 1<<40)), "a record of more than"},
			{"agent --server " + c.URL() + " --token-file", strings.Repeat("a", 1<<20), "larger than the limit"},
			{"server --config", "a: " + strings.Repeat("[", 1000) + strings.Repeat("]", 1000), "nested more than 100"},
		} {
			h.WriteFile(t, "/var/given", file[1], 0o600)
			_, err := h.Try("skerry", append(strings.Fields(file[0]), "/var/given")...)
			expectError(t, err, file[2], "Fix: ")
		}
	})
	survives("requests", func(t *testing.T) { checkRequestLimits(t, c, edge.Host) })
	survives("gossip", func(t *testing.T) {
		// It announces an encrypted message of 20 MiB, and never ends it.
		message := append(binary.BigEndian.AppendUint32([]byte{10}, 20<<20), make([]byte, 19<<20)...)
		var calls sync.WaitGroup
		for range 64 {
			conn, err := h.DialContext(t.Context(), "tcp", edge.IP+":7946")
			harness.Must(t, err)
			defer conn.Close()
			calls.Go(func() { _, _ = conn.Write(message) }) // a node that took them all would be killed
		}
		calls.Wait()
	})
	survives("a manifest of 10 MB is applied", func(t *testing.T) {
		var text strings.Builder
		text.WriteString(largeDefinition(0, 6000))
		for i := 0; text.Len() < 10e6; i++ {
			fmt.Fprintf(&text, "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: part%d}\ndata:\n  text: |\n%s", i, strings.Repeat("    a line of a dashboard\n", 4000))
		}
		f := manifestFolder{c}
		f.write(t, "operator.yaml", text.String()+manifestOf("1", "last"))
		f.await(t, "1", "last")
		awaitObject(t, c, "crd", "gadgets.g0.example.com")
	})
	survives("all is well afterwards", func(t *testing.T) {
		waitUntilHealthy(t, h)
		waitUntilHealthy(t, edge.Host)
		expectInPod(t, c, "web", "v1", "env", "WORKLOAD_VERSION")
	})
}

func checkManifestLimits(t *testing.T, f manifestFolder) {
	aliases := "a0: &a0 [x, x]\n"
	for i := range 30 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	files := map[string]string{
		"larger than the limit":             strings.Repeat("#", 17<<20),
		"the document is larger than 8 MiB": "a: " + strings.Repeat("a", 15<<20),
		"document has more than 100000":     "[" + strings.Repeat("a,", 7<<20) + "]",
		"file has more than 500000":         strings.Repeat("---\n", 3<<20),
		"more than 5000 objects":            strings.Repeat(manifestOf("1", "many"), 5001),
		"with its aliases":                  aliases,
		// The costliest: all but its end is within the limits, and is parsed.
		"this is not a Kubernetes object": largeDefinition(1, 33_000) + strings.Repeat(largeDefinition(2, 6000), 12) + "---\nthe end\n",
	}
	var causes, names []string
	for cause, text := range files {
		name := fmt.Sprintf("past%d.yaml", len(names))
		causes, names = append(causes, cause), append(names, name)
		f.write(t, name, text)
	}
	f.write(t, "good.yaml", manifestOf("1", "good"))
	f.await(t, "1", "good")
	f.awaitStatus(t, causes...)
	harness.Must(t, f.has(t, "", "many"))
	for _, name := range names {
		harness.Must(t, os.Remove(f.Path(manifestsDir+name)))
	}
	f.awaitStatus(t)
}

func checkRequestLimits(t *testing.T, c *harness.Cluster, edge *harness.Host) {
	send := func(config *rest.Config, method, url, padding string, body io.Reader) string {
		client, err := rest.HTTPClientFor(config)
		harness.Must(t, err)
		req, err := http.NewRequestWithContext(t.Context(), method, url, body)
		harness.Must(t, err)
		req.Header.Set(wire.ProtocolHeader, wire.Protocol)
		req.Header.Set(wire.KubernetesHeader, newApplicant(t, c, edge).kubernetes)
		req.Header.Set("Padding", padding)
		resp, err := client.Do(req)
		harness.Must(t, err)
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body) // the status says enough without it
		return resp.Status + " " + string(text)
	}
	node := copyOfAgent(t, c, edge).config
	long := `{"name":"` + strings.Repeat("a", 64<<20)
	expectText(t, send(node, http.MethodPost, c.URL()+wire.JoinRoute, "", strings.NewReader(long)), "400", "cannot use the request")
	expectText(t, send(node, http.MethodPost, c.URL()+wire.JoinRoute, "", strings.NewReader(strings.Repeat("[", 100_000))), "400", "max depth")
	expectText(t, send(node, http.MethodPost, c.URL()+wire.UpgradeRoute, "", strings.NewReader(long)), "400")

	peer := rest.CopyConfig(node)
	peer.CAData, peer.CAFile, peer.Insecure = nil, "", true // a node's certificate is from another CA
	expectText(t, send(peer, http.MethodGet, fmt.Sprintf("https://%s:%d/", c.IP, wire.PeerPort), strings.Repeat("a", 32<<10), nil), "431")
}
