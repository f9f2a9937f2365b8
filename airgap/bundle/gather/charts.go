package gather

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/helmjob"
	"skerry/internal/log"
	"skerry/internal/manifest"
	"skerry/internal/progress"
	"skerry/internal/textfile"
)

// charts gathers those that are given, and those that HelmCharts name.
type charts struct {
	*gatherer
	// objects are those of all manifests.
	objects []manifest.Object
	given   []*givenChart
}

type givenChart struct {
	source, stem string
	archive      []byte
	used         bool
}

// names are those that it has in server/static.
func (c *givenChart) names() []string {
	if base := path.Base(c.source); strings.HasSuffix(base, ".tgz") && base != c.stem+".tgz" {
		return []string{base, c.stem + ".tgz"}
	}
	return []string{c.stem + ".tgz"}
}

func isHelm(o *unstructured.Unstructured, kind string) bool {
	return o.GetAPIVersion() == "helm.cattle.io/v1" && o.GetKind() == kind
}

// fetch leaves a download behind when ctx ends, since Helm cannot interrupt one.
func (c *charts) fetch(ctx context.Context, job helmjob.Job) (archive []byte, stem string, err error) {
	progress.Show("Getting the chart " + job.Chart)
	var got givenChart
	done := make(chan error, 1)
	go func() {
		var err error
		got.archive, got.stem, err = c.Helm.Package(job)
		done <- err
	}()
	select {
	case err := <-done:
		return got.archive, got.stem, err
	case <-ctx.Done():
		return nil, "", ctx.Err()
	}
}

func (c *charts) addGiven(ctx context.Context) error {
	for _, source := range c.Charts {
		archive, stem, err := c.fetch(ctx, helmjob.Job{Chart: source})
		if err != nil {
			return fmt.Errorf("--chart %s: %w", source, err)
		}
		chart := &givenChart{source: source, stem: stem, archive: archive}
		if err := c.draft.AddFile(depot.Chart, chart.names()[0], archive); err != nil {
			return err
		}
		c.given = append(c.given, chart)
	}
	return nil
}

// addRelease takes in a HelmChart's chart and images, and points it at the copy.
func (c *charts) addRelease(ctx context.Context, o manifest.Object) (redirected bool, err error) {
	job, stem, err := c.jobOf(o)
	if err != nil {
		return false, err
	}
	if len(job.Archive) == 0 {
		if job.Archive, stem, err = c.fetch(ctx, job); err != nil {
			return false, err
		}
	}
	if err := c.wantRendered(ctx, job, "the chart of "+o.Place); err != nil || stem == "" { // with none, the object holds the chart
		return false, err
	}
	// A name of its content changes the object whenever the chart changes, and so upgrades the release.
	name := fmt.Sprintf("%s-%.6x.tgz", stem, sha256.Sum256(job.Archive))
	spec, _ := o.Object["spec"].(map[string]any) // it has named a chart
	spec["chart"] = helmjob.StaticPrefix + name
	for _, idle := range []string{"repo", "repoCA", "repoCAConfigMap", "authSecret", "authPassCredentials", "dockerRegistrySecret", "plainHTTP", "insecureSkipTLSVerify"} {
		delete(spec, idle)
	}
	return true, c.draft.AddFile(depot.Chart, name, job.Archive)
}

// jobOf does with the manifests what the controller does with the cluster.
// stem is set if the chart is one of those given.
func (c *charts) jobOf(o manifest.Object) (job helmjob.Job, stem string, err error) {
	var spec helmjob.Spec
	var config helmjob.Overrides
	namespace := cmp.Or(o.GetNamespace(), corev1.NamespaceDefault)
	find := func(kind, name string) map[string]any {
		for _, other := range slices.Backward(c.objects) {
			if other.GetKind() == kind && other.GetName() == name && cmp.Or(other.GetNamespace(), corev1.NamespaceDefault) == namespace {
				return other.Object
			}
		}
		return nil
	}
	if err := errors.Join(convert(o.Object["spec"], &spec), convert(find("HelmChartConfig", o.GetName())["spec"], &config)); err != nil {
		return job, "", err
	}
	absent := func(kind, name, then string) bool {
		is := name != "" && find(kind, name) == nil
		if is {
			warnf("%s: the %s %s is not among the manifests, so %s", o.Place, kind, name, then)
		}
		return is
	}
	for _, from := range []*helmjob.Overrides{&spec.Overrides, &config} {
		from.ValuesSecrets = slices.DeleteFunc(from.ValuesSecrets, func(ref helmjob.SecretRef) bool {
			return absent("Secret", ref.Name, "images that its values choose are not found")
		})
	}
	job, _, err = spec.Job(o.GetName(), namespace, config, helmjob.Lookup{
		Secret: func(name string) (*corev1.Secret, error) {
			secret := &corev1.Secret{Data: map[string][]byte{}}
			if absent("Secret", name, "the chart is fetched without it") {
				return secret, nil
			}
			err := convert(find("Secret", name), secret)
			if secret.Data == nil {
				secret.Data = map[string][]byte{}
			}
			for key, text := range secret.StringData {
				secret.Data[key] = []byte(text)
			}
			return secret, err
		},
		ConfigMap: func(name string) (*corev1.ConfigMap, error) {
			found := &corev1.ConfigMap{}
			if absent("ConfigMap", name, "the chart is fetched without it") {
				return found, nil
			}
			return found, convert(find("ConfigMap", name), found)
		},
		Static: func(file string) ([]byte, error) {
			for _, chart := range c.given {
				if slices.Contains(chart.names(), path.Base(file)) {
					chart.used, stem = true, chart.stem
					return chart.archive, nil
				}
			}
			return nil, health.Problemf("give it with --chart; a folder is named NAME-VERSION.tgz", "the chart %s is not in the bundle", file)
		},
	})
	return job, stem, err
}

// renderUnused finds the images of the charts that someone will install later.
func (c *charts) renderUnused(ctx context.Context) error {
	unused := slices.DeleteFunc(c.given, func(chart *givenChart) bool { return chart.used })
	if len(unused) == 0 && len(c.Values) > 0 {
		return health.Problemf("put a HelmChart's values in its valuesContent", "--values is only for a --chart that no HelmChart uses")
	}
	job := helmjob.Job{Release: "release", Namespace: corev1.NamespaceDefault}
	for _, file := range c.Values {
		text, err := textfile.Read(file, manifest.MaxBytes)
		if err != nil {
			return err
		}
		job.Values = append(job.Values, string(text))
	}
	for _, chart := range unused {
		job.Archive = chart.archive
		if err := c.wantRendered(ctx, job, "the chart "+chart.source); err != nil {
			return health.Summarize("give it --values, or a HelmChart in a manifest", fmt.Errorf("--chart %s: %w", chart.source, err))
		}
		progress.Show("")
		log.Infof("No manifest installs %s. A HelmChart can, with chart: %s", chart.source, helmjob.StaticPrefix+chart.names()[0])
	}
	return nil
}

// wantRendered reads as leniently as Helm does: charts repeat keys, and have hooks with no name.
func (c *charts) wantRendered(ctx context.Context, job helmjob.Job, place string) error {
	text, err := c.Helm.Render(ctx, job)
	if err != nil {
		return err
	}
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(text)); ; {
		var o unstructured.Unstructured
		if err := decoder.Decode(&o.Object); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if isHelm(&o, "HelmChart") {
			warnf("The HelmChart %s is made by %s; its own chart and images are not looked for", o.GetName(), place)
		}
		if err := c.wantImagesOf(o.Object, place); err != nil {
			return err
		}
	}
}
