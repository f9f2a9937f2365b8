package cluster

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

const auditFolder = dataDir + "/server/logs"

// accessManual is where the tests take their recipes from, so that neither can drift.
func accessManual(t *testing.T) string {
	text, err := os.ReadFile("../../docs/access.md")
	harness.Must(t, err)
	return string(text)
}

func accessRecipes(t *testing.T) map[string]string { return recipesIn(accessManual(t)) }

// recipesIn returns a manual's files, by the name in their first line.
func recipesIn(manual string) map[string]string {
	files := map[string]string{}
	for _, block := range regexp.MustCompile("(?s)```\\w+\n(# ([^\\s,]+).*?)```").FindAllStringSubmatch(manual, -1) {
		files[block[2]] = block[1]
	}
	return files
}

type auditRecord struct {
	Level, Verb, RequestURI string
	User                    struct{ Username string }
	RequestObject           json.RawMessage
}

func auditRecords(t *testing.T, c *harness.Cluster) (records []auditRecord) {
	t.Helper()
	for line := range strings.Lines(c.ReadFile(t, auditFolder+"/audit.log")) {
		if strings.HasSuffix(line, "\n") {
			records = append(records, auditRecord{})
			harness.Must(t, json.Unmarshal([]byte(line), &records[len(records)-1]))
		}
	}
	return records
}

// checkAuditIsQuiet wants no event from one of the node's heartbeats to the next.
func checkAuditIsQuiet(t *testing.T, c *harness.Cluster) {
	var beats, since int // the log's length at the last heartbeat
	var last metav1.MicroTime
	harness.Eventually(t, "a quiet spell", func() error {
		lease, err := c.Client.CoordinationV1().Leases("kube-node-lease").Get(t.Context(), c.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		records := auditRecords(t, c)
		news := records[since:]
		if !lease.Spec.RenewTime.Equal(&last) {
			if beats++; beats > 2 && len(news) == 0 {
				return nil
			}
			last, since = *lease.Spec.RenewTime, len(records)
		}
		return fmt.Errorf("the log ends with %+v", records[max(0, len(records)-10):])
	})
}

func checkAuditLog(t *testing.T, c *harness.Cluster) {
	c.Apply(t, "{apiVersion: v1, kind: Secret, metadata: {name: audited}, stringData: {key: "+hiddenValue+"}}")
	c.Kubectl(t, "get", "secret", "audited")
	token := serviceAccountToken(t, c)
	c.Kubectl(t, "create", "rolebinding", "audited", "--clusterrole=view", "--user=a-new-viewer")
	for _, want := range []struct{ verb, path, body string }{
		{"create", "/secrets", ""}, {"get", "/secrets/audited", ""}, {"create", "/serviceaccounts/default/token", ""}, {"create", "/rolebindings", "a-new-viewer"},
	} {
		harness.Eventually(t, fmt.Sprint("the event ", want), func() error {
			for _, got := range auditRecords(t, c) {
				if got.User.Username == "system:admin" && got.Verb == want.verb && strings.Contains(got.RequestURI, c.Namespace+want.path) {
					return harness.Contains(string(got.RequestObject), want.body)
				}
			}
			return errors.New("it is not in the log")
		})
	}
	walkFiles(t, c.Host, auditFolder, func(path string, info fs.FileInfo, data []byte) {
		if info.Mode().Perm() != 0o600 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		for _, secret := range []string{hiddenValue, base64.StdEncoding.EncodeToString([]byte(hiddenValue)), token} {
			if strings.Contains(string(data), secret) {
				t.Errorf("%s holds %q", path, secret)
			}
		}
	})
}

func checkAuditRotation(t *testing.T, c *harness.Cluster) {
	bulky := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "bulky", Annotations: map[string]string{"filler": strings.Repeat("x", 250<<10)}}}
	for range 300 { // seven files' worth
		_, err := c.Client.RbacV1().Roles(c.Namespace).Create(t.Context(), bulky, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		harness.Must(t, err)
	}
	harness.Eventually(t, "the log and five compressed ones", func() error {
		all, _ := filepath.Glob(c.Path(auditFolder) + "/*") // the patterns are valid
		if packed, _ := filepath.Glob(c.Path(auditFolder) + "/*.gz"); len(packed) != 5 || len(all) != 6 {
			return fmt.Errorf("there are %q", all)
		}
		return nil
	})
	walkFiles(t, c.Host, auditFolder, func(path string, info fs.FileInfo, _ []byte) {
		if info.Mode().Perm() != 0o600 || info.Size() > 10<<20 {
			t.Errorf("%s has mode %s and %d bytes", path, info.Mode(), info.Size())
		}
	})
}

// metricsEndpoint is a row of the manual's table, with a metric of the component's own.
type metricsEndpoint struct{ component, port, ca, name, metric string }

func metricsEndpoints(c *harness.Cluster) []metricsEndpoint {
	return []metricsEndpoint{
		{"API server", "6443", "server-ca", c.IP, "apiserver_request_total"},
		{"Kubelet", "10250", "node-ca", c.IP, "kubelet_running_pods"},
		{"Controller manager", "10257", "server-ca", "localhost", "node_collector_"},
		{"Scheduler", "10259", "server-ca", "localhost", "scheduler_pending_pods"},
	}
}

// scrape asks as Prometheus would.
func (e metricsEndpoint) scrape(t *testing.T, c *harness.Cluster, address, token string) (string, error) {
	roots, err := cert.NewPool(c.Path(serverTLSDir + e.ca + ".crt"))
	harness.Must(t, err)
	client := http.Client{Timeout: harness.Patience, Transport: &http.Transport{
		DialContext: c.DialContext, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: e.name},
	}}
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+address+":"+e.port+"/metrics", nil)
	harness.Must(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s: %s", e.component, resp.Status, body)
	}
	return string(body), err
}

// scrapeAll follows the manual to let Prometheus in, and returns what each component serves it.
func scrapeAll(t *testing.T, c *harness.Cluster, address string) map[string]string {
	_, err := c.TryKubectl(accessRecipes(t)["prometheus-rbac.yaml"]+`---
{apiVersion: v1, kind: Namespace, metadata: {name: monitoring}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: prometheus, namespace: monitoring}}`, "apply", "--namespace=monitoring", "--filename=-")
	harness.Must(t, err)
	token, served := strings.TrimSpace(c.Kubectl(t, "create", "token", "prometheus", "--namespace=monitoring")), map[string]string{}
	for _, e := range metricsEndpoints(c) {
		harness.Eventually(t, "the metrics of the "+e.component, func() (err error) {
			if served[e.component], err = e.scrape(t, c, address, token); err == nil && !strings.Contains(served[e.component], "\n"+e.metric) {
				err = errors.New("they lack " + e.metric)
			}
			return err
		})
	}
	return served
}

func checkMetricsNeedAuthorization(t *testing.T, c *harness.Cluster) {
	c.Run(t, "skerry", "snapshot", "save")
	served, stranger := scrapeAll(t, c, "127.0.0.1"), serviceAccountToken(t, c)
	for _, e := range metricsEndpoints(c) {
		_, err := e.scrape(t, c, "127.0.0.1", stranger)
		expectError(t, err, "403")
		if _, err := e.scrape(t, c, "127.0.0.1", ""); err == nil || !regexp.MustCompile("401|403").MatchString(err.Error()) {
			t.Errorf("with no token, the %s gave %v", e.component, err)
		}
		if e.name == "localhost" {
			_, err = e.scrape(t, c, c.IP, stranger)
			expectError(t, err, "connection refused")
		}
	}
	// Upstream's kube-proxy would serve the whole process's metrics here, to anyone.
	_, err := c.Get("http://127.0.0.1:10249/metrics")
	expectError(t, err, "connection refused")
	if !strings.Contains(served["Kubelet"], "\nkubeproxy_sync_proxy_rules") {
		t.Error("the kubelet does not serve kube-proxy's metrics")
	}

	for _, component := range []string{"API server", "Kubelet"} {
		documented, got := submatches(`(?m)^\| .(skerry_\w+). \| [^|]*`+component, accessManual(t)), submatches(`(?m)^(skerry_\w+)`, served[component])
		if len(got) == 0 || !slices.Equal(got, documented) {
			t.Errorf("the %s serves %q, and the manual has %q", component, got, documented)
		}
	}
	expiry := func(name, file string) string {
		return fmt.Sprintf("skerry_certificate_expiry_timestamp_seconds{name=%q} %g\n", name, float64(readCertificate(t, c.Host, file).NotAfter.Unix()))
	}
	for component, lines := range map[string][]string{
		"Kubelet":    {"skerry_link_connected 1\n", "skerry_link_relayed 0\n", `skerry_cache_objects{resource="nodes"} 1` + "\n", expiry("client", nodeCertificates()[0])},
		"API server": {"skerry_snapshot_last_timestamp_seconds 1.", "skerry_snapshot_uploads_waiting 0\n", expiry("client-admin", serverTLSDir+"client-admin.crt")},
	} {
		expectText(t, strings.Join(submatches(`(?m)^(skerry_.*\n)`, served[component]), ""), lines...)
	}
}

// submatches returns what a pattern's one group matches, sorted and distinct.
func submatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	slices.Sort(found)
	return slices.Compact(found)
}
