package helmjob

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/health"
)

// StaticPrefix is k3s's way to name a file in server/static.
const StaticPrefix = "https://%{KUBERNETES_API}%/static/"

// Spec has the fields of k3s's HelmChart that mean something here.
type Spec struct {
	Chart           string `json:"chart"`
	ChartContent    string `json:"chartContent"`
	Repo            string `json:"repo"`
	Version         string `json:"version"`
	TargetNamespace string `json:"targetNamespace"`
	CreateNamespace bool   `json:"createNamespace"`
	TakeOwnership   bool   `json:"takeOwnership"`

	Overrides `json:",inline"`
	Set       map[string]any `json:"set"`

	Timeout      *metav1.Duration `json:"timeout"`
	BackOffLimit *int             `json:"backOffLimit"`

	RepoCA                string                      `json:"repoCA"`
	RepoCAConfigMap       corev1.LocalObjectReference `json:"repoCAConfigMap"`
	AuthSecret            corev1.LocalObjectReference `json:"authSecret"`
	DockerRegistrySecret  corev1.LocalObjectReference `json:"dockerRegistrySecret"`
	AuthPassCredentials   bool                        `json:"authPassCredentials"`
	PlainHTTP             bool                        `json:"plainHTTP"`
	InsecureSkipTLSVerify bool                        `json:"insecureSkipTLSVerify"`
}

// Overrides are the fields that a HelmChartConfig has too.
type Overrides struct {
	ValuesContent string      `json:"valuesContent"`
	ValuesSecrets []SecretRef `json:"valuesSecrets"`
	FailurePolicy string      `json:"failurePolicy"`
}

// SecretRef names the keys of a Secret that hold values.
type SecretRef struct {
	Name          string   `json:"name"`
	Keys          []string `json:"keys"`
	IgnoreUpdates bool     `json:"ignoreUpdates"`
}

// Lookup finds what a Spec refers to, in its HelmChart's namespace.
type Lookup struct {
	Secret    func(name string) (*corev1.Secret, error)
	ConfigMap func(name string) (*corev1.ConfigMap, error)
	Static    func(file string) ([]byte, error)
}

// TimeLimit is how long hooks may take.
func (spec Spec) TimeLimit() time.Duration {
	return cmp.Or(max(cmp.Or(spec.Timeout, &metav1.Duration{}).Duration, 0), 5*time.Minute)
}

// Job is what a HelmChart asks for. watched stands for the values whose change is to upgrade the release.
func (spec Spec) Job(name, namespace string, config Overrides, find Lookup) (job Job, watched []string, err error) {
	job = Job{Release: name, Namespace: cmp.Or(spec.TargetNamespace, namespace), Timeout: spec.TimeLimit()}
	job.Version, job.Set, job.CreateNamespace, job.TakeOwnership = spec.Version, spec.Set, spec.CreateNamespace, spec.TakeOwnership
	job.Reinstall = cmp.Or(config.FailurePolicy, spec.FailurePolicy) != "abort"
	if err := errors.Join(spec.findChart(&job, find), spec.findAccess(&job.Access, find)); err != nil {
		return job, nil, err
	}
	for _, from := range []Overrides{spec.Overrides, config} {
		job.Values, watched = append(job.Values, from.ValuesContent), append(watched, from.ValuesContent)
		for _, ref := range from.ValuesSecrets {
			secret, err := find.Secret(ref.Name)
			if err != nil && !ref.IgnoreUpdates { // such a Secret is optional
				return job, nil, err
			}
			for _, key := range ref.Keys {
				text, has := cmp.Or(secret, &corev1.Secret{}).Data[key]
				if !has && !ref.IgnoreUpdates {
					return job, nil, fmt.Errorf("the Secret %s has no key %s", ref.Name, key)
				}
				if job.Values, watched = append(job.Values, string(text)), append(watched, ref.Name, key); !ref.IgnoreUpdates {
					// Its content would let those who see the status try guesses.
					watched = append(watched, fmt.Sprintf("%x", sha256.Sum256(slices.Concat(text, []byte(secret.UID)))))
				}
			}
		}
	}
	return job, watched, nil
}

func (spec Spec) findChart(job *Job, find Lookup) (err error) {
	switch file, static := strings.CutPrefix(spec.Chart, StaticPrefix); {
	case spec.ChartContent != "":
		if job.Archive, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(spec.ChartContent), "")); err != nil {
			return health.Problemf("give it the output of `base64 CHART.tgz`", "chartContent is not base64")
		}
	case static:
		job.Archive, err = find.Static(file)
		return err
	case strings.HasPrefix(spec.Repo, "oci://"):
		job.Chart = strings.TrimSuffix(spec.Repo, "/") + "/" + spec.Chart
	case spec.Repo != "" && spec.Chart != "":
		job.Chart, job.Repo = spec.Chart, spec.Repo
	default:
		// Anything else would be a path on the server.
		if u, err := url.Parse(spec.Chart); err != nil || !slices.Contains([]string{"oci", "http", "https"}, u.Scheme) {
			return health.Problemf("give repo and a chart's name, an oci:// or https:// chart, or chartContent", "it is not said where the chart is")
		}
		job.Chart = spec.Chart
	}
	return nil
}

func (spec Spec) findAccess(access *Access, find Lookup) error {
	*access = Access{CA: []byte(spec.RepoCA), PassCredentials: spec.AuthPassCredentials, PlainHTTP: spec.PlainHTTP, SkipVerify: spec.InsecureSkipTLSVerify}
	var errs []error
	secret := func(ref corev1.LocalObjectReference) map[string][]byte {
		if ref.Name == "" {
			return nil
		}
		found, err := find.Secret(ref.Name)
		errs = append(errs, err)
		return cmp.Or(found, &corev1.Secret{}).Data
	}
	login := secret(spec.AuthSecret)
	access.Username, access.Password = string(login[corev1.BasicAuthUsernameKey]), string(login[corev1.BasicAuthPasswordKey])
	access.DockerConfig = secret(spec.DockerRegistrySecret)[corev1.DockerConfigJsonKey]
	if name := spec.RepoCAConfigMap.Name; name != "" {
		cas, err := find.ConfigMap(name)
		if err != nil {
			return err
		}
		for _, key := range slices.Sorted(maps.Keys(cas.Data)) {
			access.CA = append(access.CA, "\n"+cas.Data[key]...)
		}
	}
	return errors.Join(errs...)
}
