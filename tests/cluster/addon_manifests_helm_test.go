package cluster

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"k8s.io/client-go/util/cert"

	"skerry/internal/helmjob"
	"skerry/internal/nshost"
	"skerry/tests/harness"
)

// packChart makes the chart demo, whose ConfigMap shows its version and values.
func packChart(t *testing.T, version string, more map[string]string) []byte {
	t.Helper()
	files := map[string]string{
		"Chart.yaml":  "apiVersion: v2\nname: demo\nversion: " + version + "\n",
		"values.yaml": "a: chart\n",
		"templates/main.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }} }\n" +
			"data:\n  value: '{{ .Chart.Version }}{{ range .Values }} {{ . }}{{ end }}'\n",
	}
	maps.Copy(files, more)
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for name, text := range files {
		harness.Must(t, archive.WriteHeader(&tar.Header{Name: "demo/" + name, Mode: 0o644, Size: int64(len(text))}))
		_, err := archive.Write([]byte(text))
		harness.Must(t, err)
	}
	harness.Must(t, errors.Join(archive.Close(), zipped.Close()))
	return packed.Bytes()
}

func inlineChart(t *testing.T, version string, more map[string]string) string {
	return "chartContent: " + base64.StdEncoding.EncodeToString(packChart(t, version, more))
}

func helmChartText(name string, spec ...string) string {
	return fmt.Sprintf("---\napiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: %s}\nspec:\n  %s\n", name, strings.Join(spec, "\n  "))
}

// awaitChart looks for parts in "REASON READY FAILED REVISION VERSION MESSAGE".
func awaitChart(t *testing.T, c *harness.Cluster, name string, parts ...string) {
	t.Helper()
	const ready, failed = `.status.conditions[?(@.type=="Ready")]`, `.status.conditions[?(@.type=="Failed")]`
	const format = "jsonpath={" + ready + ".reason} {" + ready + ".status} {" + failed + ".status} {.status.revision} {.status.chartVersion} {" + failed + ".message}"
	harness.Eventually(t, "the HelmChart "+name, func() error {
		out, err := c.TryKubectl("", "get", "helmchart", name, "-o", format)
		return errors.Join(err, harness.Contains(out, parts...))
	})
}

// startChartRepository serves two versions over TLS, to reader with reader-secret.
func startChartRepository(t *testing.T, h *harness.Host) (url, ca string) {
	t.Helper()
	files := map[string][]byte{"/index.yaml": []byte("apiVersion: v1\nentries:\n  demo:\n")}
	for _, version := range []string{"1.0.0", "2.0.0"} {
		files["/demo-"+version+".tgz"] = packChart(t, version, nil)
		files["/index.yaml"] = fmt.Appendf(files["/index.yaml"], "    - {apiVersion: v2, name: demo, version: %s, urls: [demo-%[1]s.tgz]}\n", version)
	}
	chain, key, err := cert.GenerateSelfSignedCertKey(h.IP, nil, nil)
	harness.Must(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	harness.Must(t, err)
	listener, err := h.Listen("tcp", h.IP+":0")
	harness.Must(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "reader" || password != "reader-secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = w.Write(files[r.URL.Path])
	})}
	go func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}}))
	}() // it ends with Close
	t.Cleanup(func() { harness.Must(t, server.Close()) })
	return "https://" + listener.Addr().String(), string(chain)
}

func startChartRegistry(t *testing.T, h *harness.Host, user string) *testRegistry {
	t.Helper()
	r := startRegistry(t, h, user)
	for _, version := range []string{"1.0.0", "2.0.0"} {
		image, err := mutate.AppendLayers(empty.Image, static.NewLayer(packChart(t, version, nil), "application/vnd.cncf.helm.chart.content.v1.tar+gzip"))
		harness.Must(t, err)
		r.push(t, "charts/demo:"+version, mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), "application/vnd.cncf.helm.config.v1+json"))
	}
	return r
}

func runHelm(t *testing.T, c *harness.Cluster, args ...string) string {
	t.Helper()
	return c.Run(t, "helm", append(args, "--kubeconfig", harness.Kubeconfig, "--namespace", c.Namespace)...)
}

func applySecret(t *testing.T, c *harness.Cluster, name, data string) {
	t.Helper()
	c.Apply(t, fmt.Sprintf("apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData: %s\n", name, data))
}

func checkHelmCharts(t *testing.T, c *harness.Cluster) {
	program, err := os.ReadFile("../../.cache/helm/bin/helm")
	if err != nil {
		t.Fatalf("%v: run `make test-addons`", err)
	}
	harness.Must(t, os.WriteFile(c.Path("/usr/local/bin/helm"), program, 0o755))
	runScenarios(t, c, []scenario{
		{"each source installs upgrades and uninstalls", chartsComeFromEverySource},
		{"values have their priority", chartValuesHavePriority},
		{"a failed chart follows its policy", failedChartsFollowTheirPolicy},
		{"access is checked and can be corrected", chartAccessIsChecked},
		{"a chart brings a definition and keeps its namespace", chartKeepsItsNamespace},
	})
	harness.Eventually(t, "no child to be left", func() error {
		if left := hostProcesses(t, c.Host, func(p nshost.Process) bool { return slices.Contains(p.Args, helmjob.Command) }); len(left) > 0 {
			return fmt.Errorf("%v", left)
		}
		return nil
	})
}

func chartsComeFromEverySource(t *testing.T, c *harness.Cluster) {
	url, ca := startChartRepository(t, c.Host)
	private, plain := startChartRegistry(t, c.Host, "reader"), startChartRegistry(t, c.Host, "")
	applySecret(t, c, "login", "{username: reader, password: reader-secret}")
	c.Kubectl(t, "create", "secret", "docker-registry", "docker", "--docker-server", private.host, "--docker-username=reader", "--docker-password=reader-secret")
	c.Kubectl(t, "create", "configmap", "ca", "--from-literal=ca.crt="+private.ca)
	names := []string{"inline", "static", "repository", "url", "oci", "oci-plain"}
	for i, version := range []string{"1.0.0", "2.0.0"} {
		c.WriteFile(t, dataDir+"/server/static/charts/demo-"+version+".tgz", string(packChart(t, version, nil)), 0o600)
		login, trust := "authSecret: {name: login}", fmt.Sprintf("repoCA: %q", ca)
		c.Apply(t, helmChartText("inline", inlineChart(t, version, nil))+
			helmChartText("static", "chart: https://%{KUBERNETES_API}%/static/charts/demo-"+version+".tgz")+
			helmChartText("repository", "chart: demo", "repo: "+url, "version: "+version, login, trust)+
			helmChartText("url", "chart: "+url+"/demo-"+version+".tgz", login, trust)+
			helmChartText("oci", "chart: oci://"+private.host+"/charts/demo", "version: "+version, "dockerRegistrySecret: {name: docker}", "repoCAConfigMap: {name: ca}")+
			helmChartText("oci-plain", "chart: demo", "repo: oci://"+plain.host+"/charts", "version: "+version, "plainHTTP: true"))
		for _, name := range names {
			awaitChart(t, c, name, fmt.Sprint("Deployed True False ", i+1, " ", version))
			harness.Must(t, manifestFolder{c}.has(t, version+" chart", name))
		}
		if list := runHelm(t, c, "list", "--deployed"); strings.Count(list, "demo-"+version) != len(names) {
			t.Errorf("helm lists:\n%s", list)
		}
	}
	runHelm(t, c, "rollback", "inline", "1")
	harness.Must(t, manifestFolder{c}.has(t, "1.0.0 chart", "inline"))
	c.Kubectl(t, "delete", "helmcharts", "--all", "--timeout=1m")
	manifestFolder{c}.await(t, "", names...)
	if left := c.Kubectl(t, "get", "secrets", "-l", "owner=helm", "-o", "name"); left != "" {
		t.Errorf("releases are left: %s", left)
	}
}

func chartValuesHavePriority(t *testing.T, c *harness.Cluster) {
	shown := manifestFolder{c}
	c.Apply(t, helmChartText("app", inlineChart(t, "1.0.0", nil), "set: {f: set, g: 10000000}",
		"valuesContent: '{b: content, c: content, d: content, e: content, f: content}'", "valuesSecrets: [{name: first, keys: [v]}]"))
	awaitChart(t, c, "app", "InvalidSpec False True", `"first" not found`)
	applySecret(t, c, "first", "{v: '{c: secret, d: secret, e: secret, f: secret}'}")
	shown.await(t, "1.0.0 chart content secret secret secret set 10000000", "app")
	applySecret(t, c, "second", "{v: '{e: config-secret, f: config-secret}'}")
	c.Apply(t, "apiVersion: helm.cattle.io/v1\nkind: HelmChartConfig\nmetadata: {name: app}\n"+
		"spec: {valuesContent: '{d: config, e: config, f: config}', valuesSecrets: [{name: second, keys: [v]}]}\n")
	shown.await(t, "1.0.0 chart content secret config config-secret set 10000000", "app")
	applySecret(t, c, "second", "{v: '{e: changed}'}")
	shown.await(t, "1.0.0 chart content secret config changed set 10000000", "app")
	c.Kubectl(t, "delete", "helmchartconfig", "app")
	shown.await(t, "1.0.0 chart content secret secret secret set 10000000", "app")
	awaitChart(t, c, "app", "Deployed True False 4 ")
}

func failedChartsFollowTheirPolicy(t *testing.T, c *harness.Cluster) {
	missing := c.Namespace + "-missing"
	needy := map[string]string{"templates/needy.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}, namespace: " + missing + "}\n"}
	chart := inlineChart(t, "1.0.0", needy)
	c.Apply(t, helmChartText("aborts", chart, "failurePolicy: abort"))
	awaitChart(t, c, "aborts", "DeployFailed False True", missing)
	c.Apply(t, helmChartText("retries", chart))
	awaitChart(t, c, "retries", "DeployFailed False True", missing)
	c.Kubectl(t, "create", "namespace", missing)
	awaitChart(t, c, "retries", "Deployed True False 1 ")

	// A failed upgrade leaves what worked.
	c.Apply(t, helmChartText("retries", inlineChart(t, "2.0.0", map[string]string{"templates/bad.yaml": `{{ fail "on purpose" }}`})))
	awaitChart(t, c, "retries", "DeployFailed False True 1 1.0.0", "on purpose")
	harness.Must(t, manifestFolder{c}.has(t, "1.0.0 chart", "retries"))

	awaitChart(t, c, "aborts", "DeployFailed False True")
	expectText(t, runHelm(t, c, "status", "aborts"), "STATUS: failed", "REVISION: 1")
	c.Apply(t, helmChartText("aborts", inlineChart(t, "2.0.0", needy), "failurePolicy: abort"))
	awaitChart(t, c, "aborts", "Deployed True False 2 2.0.0")
	c.Kubectl(t, "delete", "helmcharts", "--all", "--timeout=1m")
	manifestFolder{c}.await(t, "", "aborts", "retries")
}

func chartAccessIsChecked(t *testing.T, c *harness.Cluster) {
	url, ca := startChartRepository(t, c.Host)
	applySecret(t, c, "login", "{username: reader, password: mistyped}")
	spec := []string{"chart: demo", "repo: " + url, "authSecret: {name: login}", "failurePolicy: abort"}
	c.Apply(t, helmChartText("app", spec...)+helmChartText("nowhere", "chart: demo"))
	awaitChart(t, c, "nowhere", "InvalidSpec False True", "where the chart is")
	awaitChart(t, c, "app", "DeployFailed False True", "unknown authority")
	c.Apply(t, helmChartText("app", append(spec, fmt.Sprintf("repoCA: %q", ca))...))
	awaitChart(t, c, "app", "DeployFailed False True", "401")
	applySecret(t, c, "login", "{username: reader, password: reader-secret}")
	awaitChart(t, c, "app", "Deployed True False 1 2.0.0")
}

func chartKeepsItsNamespace(t *testing.T, c *harness.Cluster) {
	chart := inlineChart(t, "1.0.0", map[string]string{
		"crds/gadget.yaml":      strings.ReplaceAll(gadgetDefinition, "GROUP", "chart.example.com"),
		"templates/gadget.yaml": "apiVersion: chart.example.com/v1\nkind: Gadget\nmetadata: {name: mine}\n",
	})
	c.Apply(t, helmChartText("app", chart, "failurePolicy: abort"))
	awaitChart(t, c, "app", "Deployed True False 1 ")
	target := c.Namespace + "-new"
	c.Apply(t, helmChartText("app", chart, "targetNamespace: "+target, "createNamespace: true"))
	awaitChart(t, c, "app", "InvalidSpec False True", "moving it")
	awaitObject(t, c, "gadgets.chart.example.com", "mine")
}
