package cluster

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

const (
	snapshotDir    = dataDir + "/server/db/snapshots"
	snapshotSecret = "a secret that snapshots keep"
	// noScheduledSnapshots keeps a test that runs across noon from finding one more.
	noScheduledSnapshots = "--etcd-disable-snapshots"
)

func TestSnapshots(t *testing.T) {
	t.Parallel()
	flags := []string{"--disable-agent", noScheduledSnapshots}
	c := harness.StartCluster(t, harness.NewHost(t), flags...)
	seedSnapshotData(t, c)
	var first, second string

	step(t, "save, list, prune and delete", func(t *testing.T) {
		saved := []string{saveSnapshot(t, c.Host), saveSnapshot(t, c.Host), saveSnapshot(t, c.Host)}
		if !regexp.MustCompile(`^` + snapshotDir + `/on-demand-server-\d{10}\.zst$`).MatchString(saved[0]) {
			t.Errorf("the path is %s", saved[0])
		}
		expectText(t, c.Run(t, "stat", "--format=%a", saved[0]), "600")
		first = saveSnapshot(t, c.Host, "--name=first")
		c.WriteFile(t, snapshotDir+"/notes", "not a snapshot", 0o600)
		expectSnapshots(t, c.Host, append(saved, first))
		expectText(t, runSnapshot(t, c.Host, "list"), "NAME", first)

		runSnapshot(t, c.Host, "prune", "--snapshot-retention=2")
		expectSnapshots(t, c.Host, []string{saved[1], saved[2], first})
		runSnapshot(t, c.Host, "delete", path.Base(saved[1]), saved[2])
		expectSnapshots(t, c.Host, []string{first})
		_, err := trySnapshot(c.Host, "delete", "notes", "../state.db")
		expectError(t, err, "there is no snapshot notes or ../state.db")
	})
	step(t, "verify", func(t *testing.T) {
		expectText(t, runSnapshot(t, c.Host, "verify", path.Base(first)), "is whole", "Its keys open")
		_, err := trySnapshot(c.Host, "verify", first, "--token=another")
		expectError(t, err, "the token does not open")
	})
	step(t, "no Secret or key is in plain", func(t *testing.T) {
		text := c.ReadFile(t, saveSnapshot(t, c.Host, "--snapshot-compress=false"))
		expectText(t, text, "/registry/secrets/default/kept", "/registry/configmaps/default/marker")
		secrets := []string{snapshotSecret, secretOf(c.Token(t)), "PRIVATE KEY"}
		for _, name := range []string{"server-ca", "client-ca", "service"} {
			key := c.ReadFile(t, dataDir+"/server/tls/"+name+".key")
			secrets = append(secrets, strings.Split(key, "\n")[2])
		}
		for _, secret := range secrets {
			if strings.Contains(text, secret) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(secret))) {
				t.Errorf("the snapshot holds %q", secret)
			}
		}
	})
	step(t, "a running server is not restored", func(t *testing.T) {
		_, err := trySnapshot(c.Host, "restore", first)
		expectError(t, err, "already running", "stop it first")
	})

	setSnapshotMarker(t, c, "second")
	second = saveSnapshot(t, c.Host, "--name=second")
	seen := setSnapshotMarker(t, c, "in no snapshot")
	c.Server.Stop(t)

	step(t, "a restore that is refused changes nothing", func(t *testing.T) {
		whole := c.ReadFile(t, first)
		flipped := []byte(whole)
		flipped[len(flipped)/2] ^= 1
		c.WriteFile(t, "/var/spare/flipped", string(flipped), 0o600)
		c.WriteFile(t, "/var/spare/short", whole[:len(whole)-1], 0o600)
		before := fingerprint(t, c.Host, dataDir)
		for want, args := range map[string][]string{
			"the snapshot is damaged": {"/var/spare/flipped"},
			"it is cut short":         {"/var/spare/short"},
			"not a Skerry snapshot":   {dataDir + "/server/db/state.db"},
			"the token does not open": {first, "--token=another"},
			"there is no snapshot":    {"/var/spare/" + path.Base(first)},
		} {
			_, err := trySnapshot(c.Host, append([]string{"restore"}, args...)...)
			expectError(t, err, want, "Fix: ")
		}
		if after := fingerprint(t, c.Host, dataDir); !slices.Equal(before, after) {
			t.Errorf("the data directory went from\n%s\nto\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
		}
	})
	step(t, "restore by absolute path, and keep the old data", func(t *testing.T) {
		before := c.ReadFile(t, dataDir+"/server/db/state.db")
		runSnapshot(t, c.Host, "restore", first)
		if old := oldDatastores(t, c.Host); len(old) != 1 || c.ReadFile(t, old[0]+"/state.db") != before {
			t.Errorf("the old data is not in %q", old)
		}
		c = harness.StartCluster(t, c.Host, flags...)
		expectSnapshotData(t, c, "first", seen)
	})
	step(t, "restore by relative path, twice running", func(t *testing.T) {
		seen = setSnapshotMarker(t, c, "in no snapshot")
		c.Server.Stop(t)
		for range 2 {
			c.Run(t, "sh", "-c", "cd "+path.Dir(snapshotDir)+" && skerry snapshot restore snapshots/"+path.Base(second))
		}
		if old := oldDatastores(t, c.Host); len(old) != 2 {
			t.Errorf("want the data from before each use, got %q", old)
		}
		c = harness.StartCluster(t, c.Host, flags...)
		expectSnapshotData(t, c, "second", seen)
	})
}

func trySnapshot(h *harness.Host, args ...string) (string, error) {
	return h.Try("skerry", append([]string{"snapshot"}, args...)...)
}

func runSnapshot(t *testing.T, h *harness.Host, args ...string) string {
	t.Helper()
	out, err := trySnapshot(h, args...)
	harness.Must(t, err)
	return out
}

// saveSnapshot returns the last line that is printed, which is the file's path.
func saveSnapshot(t *testing.T, h *harness.Host, flags ...string) string {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(runSnapshot(t, h, append([]string{"save"}, flags...)...)), "\n")
	return lines[len(lines)-1]
}

// listSnapshots returns their paths and URLs.
func listSnapshots(t *testing.T, h *harness.Host, flags ...string) (locations []string) {
	t.Helper()
	var list []struct{ Location string }
	harness.Must(t, json.Unmarshal([]byte(runSnapshot(t, h, append([]string{"list", "-o", "json"}, flags...)...)), &list))
	for _, s := range list {
		locations = append(locations, s.Location)
	}
	return locations
}

func expectSnapshots(t *testing.T, h *harness.Host, want []string, flags ...string) {
	t.Helper()
	if got := listSnapshots(t, h, flags...); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the snapshots are %q, want %q", got, want)
	}
}

func oldDatastores(t *testing.T, h *harness.Host) (old []string) {
	t.Helper()
	const db = dataDir + "/server/db"
	entries, err := os.ReadDir(h.Path(db))
	harness.Must(t, err)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "old-") {
			old = append(old, filepath.Join(db, entry.Name()))
		}
	}
	return old
}

// seedSnapshotData makes a Secret, an Event, and a marker that says "first".
func seedSnapshotData(t *testing.T, c *harness.Cluster) {
	t.Helper()
	c.Apply(t, fmt.Sprintf(`
{apiVersion: v1, kind: Secret, metadata: {name: kept}, stringData: {text: %s}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: marker}, data: {text: first}}
---
{apiVersion: v1, kind: Event, metadata: {name: kept}, involvedObject: {kind: ConfigMap, name: marker, namespace: default}}
`, snapshotSecret))
}

// setSnapshotMarker returns the resource version of its write.
func setSnapshotMarker(t *testing.T, c *harness.Cluster, text string) string {
	t.Helper()
	marker, err := c.Client.CoreV1().ConfigMaps(c.Namespace).Update(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "marker"}, Data: map[string]string{"text": text}}, metav1.UpdateOptions{})
	harness.Must(t, err)
	return marker.ResourceVersion
}

// expectSnapshotData checks a restored cluster for a client that has seen a resource version.
func expectSnapshotData(t *testing.T, c *harness.Cluster, text, seen string) {
	t.Helper()
	api := c.Client.CoreV1()
	secret, err := api.Secrets(c.Namespace).Get(t.Context(), "kept", metav1.GetOptions{})
	harness.Must(t, err)
	marker, err := api.ConfigMaps(c.Namespace).Get(t.Context(), "marker", metav1.GetOptions{})
	harness.Must(t, err)
	if marker.Data["text"] != text || string(secret.Data["text"]) != snapshotSecret {
		t.Errorf("the marker says %q, want %q; the Secret says %q", marker.Data["text"], text, secret.Data["text"])
	}
	_, err = api.Events(c.Namespace).Get(t.Context(), "kept", metav1.GetOptions{})
	harness.Must(t, err)

	before, err := strconv.ParseInt(seen, 10, 64)
	harness.Must(t, err)
	if after, err := strconv.ParseInt(marker.ResourceVersion, 10, 64); err != nil || after <= before {
		t.Errorf("the resource version went from %s to %s", seen, marker.ResourceVersion)
	}
	// Events are watched in the datastore, and ConfigMaps in the API server's cache.
	for _, resource := range []string{"configmaps", "events"} {
		watch, err := api.RESTClient().Get().Resource(resource).
			Param("watch", "true").Param("resourceVersion", seen).Param("timeoutSeconds", "60").Watch(t.Context())
		if err == nil {
			err = apierrors.FromObject((<-watch.ResultChan()).Object)
			watch.Stop()
		}
		if !apierrors.IsResourceExpired(err) {
			t.Errorf("an old watch of %s got %v, want 410", resource, err)
		}
	}
}
