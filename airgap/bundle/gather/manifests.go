package gather

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/manifest"
)

// file is a manifest, under the name that it will have in server/manifests.
type file struct {
	name    string
	text    []byte
	objects []manifest.Object
}

func (g *gatherer) addManifestsAndCharts(ctx context.Context) error {
	var files []file
	charts := &charts{gatherer: g}
	for _, path := range g.Manifests {
		found, err := readManifests(path)
		if err != nil {
			return err
		}
		for _, f := range found {
			files, charts.objects = append(files, f), append(charts.objects, f.objects...)
		}
	}
	if err := charts.addGiven(ctx); err != nil {
		return err
	}
	for _, f := range files {
		changed := false
		for _, o := range f.objects {
			if err := g.wantImagesOf(o.Object, o.Place); err != nil {
				return err
			}
			if isHelm(o.Unstructured, "HelmChart") {
				redirected, err := charts.addRelease(ctx, o)
				if err != nil {
					return fmt.Errorf("%s: HelmChart %s: %w", o.Place, o.GetName(), err)
				}
				changed = changed || redirected
			}
		}
		var err error
		if changed {
			f.text, err = asYAML(f.objects)
		}
		if err == nil {
			err = g.draft.AddFile(depot.Manifest, f.name, f.text)
		}
		if err != nil {
			return err
		}
	}
	return charts.renderUnused(ctx)
}

// readManifests reads a file, or a folder as a server would.
func readManifests(path string) (files []file, err error) {
	full, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	top, names := filepath.Base(full), []string{""}
	if strings.HasPrefix(top, ".") || !info.IsDir() && !manifest.HasExtension(top) {
		return nil, health.Problemf("give it a name that ends in .yaml, .yml or .json, and has no dot in front", "a server would ignore %s", path)
	}
	if info.IsDir() {
		if _, err := os.Stat(filepath.Join(path, "Chart.yaml")); err == nil {
			return nil, health.Problemf("give it with --chart", "%s is a Helm chart", path)
		}
		if names, err = manifest.List(path); err != nil {
			return nil, err
		} else if len(names) == 0 {
			return nil, health.Problemf("give a folder of .yaml, .yml or .json files", "%s holds no manifest", path)
		}
	}
	for _, name := range names {
		f := file{name: filepath.Join(top, name)}
		if f.text, f.objects, err = manifest.Read(filepath.Join(path, name)); err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

func asYAML(objects []manifest.Object) (text []byte, err error) {
	for _, o := range objects {
		document, err := yaml.Marshal(o.Object)
		if err != nil {
			return nil, err
		}
		text = append(append(text, "---\n"...), document...)
	}
	return text, nil
}

// convert reads fields by way of JSON, as the Helm controller does.
func convert(from, into any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
