package helm

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"skerry/internal/helmjob"
)

func TestPackageAndRender(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	hook := func(event string) string {
		return "{apiVersion: v1, kind: Pod, metadata: {name: on-" + event + ", annotations: {helm.sh/hook: " + event + "}}}"
	}
	files := map[string]string{
		"Chart.yaml":             "{apiVersion: v2, name: demo, version: 1.0.0, dependencies: [{name: a, version: 1.0.0}, {name: b, version: 1.0.0, condition: b.on}]}",
		"values.yaml":            "b: {'on': true}",
		"templates/test.yaml":    hook("test"),
		"templates/install.yaml": hook("pre-install"),
		"templates/upgrade.yaml": "{{ if .Release.IsUpgrade }}" + hook("pre-upgrade") + "{{ end }}",
	}
	checkOut := func(at time.Time) helmjob.Job {
		dir := t.TempDir()
		for name, text := range files {
			path := filepath.Join(dir, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, at, at)); err != nil {
				t.Fatal(err)
			}
		}
		return helmjob.Job{Chart: dir}
	}
	if _, _, err := (Offline{}).Package(checkOut(time.Now())); err == nil || !strings.Contains(err.Error(), "helm dependency build") {
		t.Errorf("a chart that lacks its dependencies gave %v", err)
	}
	for _, name := range []string{"a", "b"} {
		files["charts/"+name+"/Chart.yaml"] = "{apiVersion: v2, name: " + name + ", version: 1.0.0}"
		files["charts/"+name+"/templates/pod.yaml"] = "{apiVersion: v1, kind: Pod, metadata: {name: from-" + name + "}}"
	}
	archive, stem, err := Offline{}.Package(checkOut(time.Now()))
	if err != nil || stem != "demo-1.0.0" {
		t.Fatal(stem, err)
	}
	for i := range 8 {
		if again, _, err := (Offline{}).Package(checkOut(time.Unix(int64(i+1), 0))); err != nil || !bytes.Equal(archive, again) {
			t.Fatalf("another checkout gave another archive: %v", err)
		}
	}
	text, err := Offline{}.Render(t.Context(), helmjob.Job{Release: "demo", Archive: archive, Set: tree{"b.on": "false"}})
	for part, want := range map[string]bool{"on-pre-install": true, "on-pre-upgrade": true, "from-a": true, "from-b": false, "on-test": false} {
		if err != nil || strings.Contains(text, part) != want {
			t.Errorf("%s: want %t in %s: %v", part, want, text, err)
		}
	}
}
