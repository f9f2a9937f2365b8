package cluster

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

const manifestsDir = dataDir + "/server/manifests/"

const gadgetDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.GROUP}
spec:
  group: GROUP
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

// manifestOf describes ConfigMaps, in five lines each, with no namespace.
func manifestOf(value string, names ...string) (text string) {
	for _, name := range names {
		text += fmt.Sprintf("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {value: %q}\n", name, value)
	}
	return text
}

// manifestFolder works with a server's manifests, and the ConfigMaps that they make.
type manifestFolder struct{ *harness.Cluster }

func (f manifestFolder) write(t *testing.T, name, text string) {
	t.Helper()
	f.WriteFile(t, manifestsDir+name, text, 0o600)
}

// await waits for ConfigMaps to have a value. No value means that they are gone.
func (f manifestFolder) await(t *testing.T, value string, names ...string) {
	t.Helper()
	for _, name := range names {
		harness.Eventually(t, "the ConfigMap "+name, func() error { return f.has(t, value, name) })
	}
}

func (f manifestFolder) has(t *testing.T, value, name string) error {
	found, err := f.Client.CoreV1().ConfigMaps(f.Namespace).Get(t.Context(), name, metav1.GetOptions{})
	if value == "" && apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil && found.Data["value"] != value {
		err = fmt.Errorf("%s has %q, want %q", name, found.Data["value"], value)
	}
	return err
}

// catchUp returns once the server has dealt with all that was written before.
func (f manifestFolder) catchUp(t *testing.T) {
	t.Helper()
	for _, round := range []string{"first", "second"} { // pruning follows applying
		f.write(t, "marker.yaml", manifestOf(round, "marker"))
		f.await(t, round, "marker")
	}
}

func (f manifestFolder) awaitStatus(t *testing.T, parts ...string) {
	t.Helper()
	harness.Eventually(t, "the status of the manifests", func() error {
		status, err := f.Status()
		cause := status.Component("manifests").Cause
		if len(parts) == 0 && cause != "" {
			return errors.New(cause)
		}
		return errors.Join(err, harness.Contains(cause, parts...))
	})
}

func awaitObject(t *testing.T, c *harness.Cluster, args ...string) {
	t.Helper()
	harness.Eventually(t, strings.Join(args, " "), func() error {
		_, err := c.TryKubectl("", append([]string{"get"}, args...)...)
		return err
	})
}

func TestAddonManifestsAndHelm(t *testing.T) {
	harness.Slow(t, "addons")
	t.Parallel()
	h := harness.NewHost(t)
	for name, text := range map[string]string{
		"a-gadget.yaml":       "apiVersion: example.com/v1\nkind: Gadget\nmetadata: {name: early, namespace: late}\n",
		"y-definition.yaml":   strings.ReplaceAll(gadgetDefinition, "GROUP", "example.com"),
		"z-namespace.json":    "{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"Namespace\",\n\t\"metadata\": {\"name\": \"late\"}\n}",
		"short.yml":           manifestOf("1", "short"),
		".short.yml.swp":      "b0VIM 9.0\x00\x00",
		".hidden.yaml":        manifestOf("1", "hidden"),
		"short.yml~":          manifestOf("1", "backup"),
		"skipped.yaml":        manifestOf("1", "skipped"),
		"skipped.yaml.skip":   "",
		"../elsewhere/x.yaml": manifestOf("1", "linked"),
	} {
		h.WriteFile(t, manifestsDir+name, text, 0o600)
	}
	harness.Must(t, os.Symlink("../elsewhere", h.Path(manifestsDir+"link")))
	harness.Must(t, os.Symlink(".", h.Path(manifestsDir+"loop")))
	f := manifestFolder{harness.StartCluster(t, h, "--disable-agent")}

	t.Run("an untidy folder is applied at start", func(t *testing.T) {
		f.await(t, "1", "short", "linked")
		awaitObject(t, f.Cluster, "gadgets.example.com", "early", "-n", "late")
		f.awaitStatus(t)
		for _, name := range []string{"hidden", "backup", "skipped"} {
			harness.Must(t, f.has(t, "", name))
		}
		harness.Must(t, os.Remove(h.Path(manifestsDir+"skipped.yaml.skip")))
		f.await(t, "1", "skipped")
	})

	t.Run("changes are applied and what is dropped is pruned", func(t *testing.T) {
		f.write(t, "app.yaml", manifestOf("1", "kept", "dropped"))
		f.await(t, "1", "kept", "dropped")
		f.Kubectl(t, "patch", "configmap", "kept", "-p", `{"data": {"value": "edited", "theirs": "stays"}}`)
		f.write(t, "app.yaml", manifestOf("2", "kept"))
		f.await(t, "2", "kept")
		f.await(t, "", "dropped")
		expectText(t, f.Kubectl(t, "get", "configmap", "kept", "-o", "yaml"), "theirs: stays")
		f.write(t, "app.yaml", "# nothing\n")
		f.await(t, "", "kept")
	})

	t.Run("an object moves between files", func(t *testing.T) {
		uid := func() string { return f.Kubectl(t, "get", "configmap", "mover", "-o", "jsonpath={.metadata.uid}") }
		f.write(t, "from.yaml", manifestOf("1", "mover", "stayer"))
		f.await(t, "1", "mover")
		before := uid()
		f.write(t, "from.yaml", manifestOf("2", "stayer"))
		// The new file keeps changing, so the old one is applied first.
		harness.Eventually(t, "the old file to be applied", func() error {
			f.write(t, ".to", manifestOf("2", "mover"))
			harness.Must(t, os.Rename(h.Path(manifestsDir+".to"), h.Path(manifestsDir+"to.yaml")))
			return f.has(t, "2", "stayer")
		})
		f.await(t, "2", "mover")
		if uid() != before {
			t.Error("the object was deleted on its way")
		}
		// A file that had it only for a while hands it back.
		f.write(t, "from.yaml", manifestOf("3", "stayer", "mover"))
		f.await(t, "3", "mover")
		f.write(t, "from.yaml", manifestOf("4", "stayer"))
		f.await(t, "2", "mover")
		f.write(t, "to.yaml", "# nothing\n")
		f.await(t, "", "mover")
	})

	t.Run("data stays while the file that it may have moved to is broken", func(t *testing.T) {
		const namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: precious}}\n"
		f.write(t, "old-home.yaml", namespace)
		awaitObject(t, f.Cluster, "namespace", "precious")
		f.write(t, "new-home.yaml", "---\n"+namespace+"---\nkey: [")
		f.awaitStatus(t, "new-home.yaml")
		f.write(t, "old-home.yaml", "# moved\n")
		f.awaitStatus(t, "no longer has Namespace precious")
		f.write(t, "new-home.yaml", "---\n"+namespace)
		waitUntilHealthy(t, f.Host)
		expectText(t, f.Kubectl(t, "get", "namespace", "precious"), "Active")
	})
	t.Run("a deleted or skipped file removes nothing", func(t *testing.T) {
		f.write(t, "deleted.yaml", manifestOf("1", "orphan"))
		f.write(t, "frozen.yaml", manifestOf("1", "frozen"))
		f.await(t, "1", "orphan", "frozen")
		harness.Must(t, os.Remove(h.Path(manifestsDir+"deleted.yaml")))
		f.write(t, "frozen.yaml.skip", "")
		f.write(t, "frozen.yaml", "# nothing\n")
		f.catchUp(t)
		harness.Must(t, errors.Join(f.has(t, "1", "orphan"), f.has(t, "1", "frozen")))
	})

	t.Run("a bad file prunes nothing and blocks no other", func(t *testing.T) {
		bad := map[string]string{
			"broken":  manifestOf("1", "broken") + "\tkey: value\n",
			"empty":   "",
			"cut":     "apiVersion: v1\nkind: List\n",
			"unknown": "\napiVersion: v1\nkind: Nonsense\nmetadata: {name: x}\n",
			"refused": manifestOf("1", "refused") + "dta: {}\n",
			"secret":  "apiVersion: v1\nkind: Secret\nmetadata: {name: x}\nstringData: {pin: 73914682}\n",
			"open":    manifestOf("1", "open"),
		}
		for name := range bad {
			f.write(t, name+".yaml", manifestOf("1", name, name+"-tail"))
		}
		for name := range bad {
			f.await(t, "1", name+"-tail")
		}
		open, err := os.OpenFile(h.Path(manifestsDir+"open.yaml"), os.O_WRONLY|os.O_APPEND, 0)
		harness.Must(t, err)
		for name, text := range bad {
			f.write(t, name+".yaml", text)
		}
		f.awaitStatus(t, "broken.yaml:6: invalid YAML", "empty.yaml is empty", "cut.yaml:1", "unknown.yaml:2: the cluster has no kind Nonsense",
			"refused.yaml:2: ConfigMap refused", "secret.yaml:1: Secret x", "open.yaml is still being written")
		f.catchUp(t)
		for name := range bad {
			harness.Must(t, f.has(t, "1", name+"-tail"))
		}
		if status, _ := h.Try("skerry", "status"); strings.Contains(status+f.Server.Log(t), "73914682") {
			t.Error("a Secret's value is in the status or the log")
		}
		harness.Must(t, open.Close())
		f.await(t, "", "open-tail")
		for name := range bad {
			f.write(t, name+".yaml", manifestOf("2", name))
		}
		for name := range bad {
			f.await(t, "", name+"-tail")
		}
		f.awaitStatus(t)
	})

	t.Run("helm", func(t *testing.T) { checkHelmCharts(t, f.Cluster) })

	f.write(t, "unwanted.yaml", manifestOf("1", "unwanted"))
	f.write(t, "meanwhile.yaml", manifestOf("1", "old", "repaired"))
	f.await(t, "1", "unwanted", "old", "repaired")
	f.Apply(t, helmChartText("steady", inlineChart(t, "1.0.0", nil)))
	awaitChart(t, f.Cluster, "steady", "Deployed True False 1 ")
	f.Kubectl(t, "delete", "configmap", "short")
	f.Server.Stop(t)
	f.write(t, "meanwhile.yaml", manifestOf("2", "repaired"))
	f = manifestFolder{harness.StartCluster(t, h, "--disable-agent", "--disable", "unwanted")}

	t.Run("a restart applies and prunes and obeys disable", func(t *testing.T) {
		f.await(t, "", "unwanted", "old")
		f.await(t, "2", "repaired")
		f.await(t, "1", "short")
	})
	t.Run("a restart upgrades no release", func(t *testing.T) {
		f.write(t, "chart.yaml", helmChartText("from-file", inlineChart(t, "1.0.0", nil)))
		awaitChart(t, f.Cluster, "from-file", "Deployed True False 1 ")
		awaitChart(t, f.Cluster, "steady", "Deployed True False 1 ")
	})
}
