package helm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/health"
	"skerry/internal/helmjob"
	"skerry/internal/paths"
	"skerry/internal/supervise"
)

// staticPrefix is k3s's way to name a file in server/static.
const staticPrefix = "https://%{KUBERNETES_API}%/static/"

func (c *controller) bareJob(chart *helmChart, namespace string) helmjob.Job {
	timeout := cmp.Or(chart.Spec.Timeout, &metav1.Duration{}).Duration
	return helmjob.Job{Kubeconfig: c.Kubeconfig, Release: chart.Name, Namespace: namespace, Timeout: cmp.Or(max(timeout, 0), 5*time.Minute)}
}

// jobFor also returns a digest that changes when the release must.
func (c *controller) jobFor(ctx context.Context, chart *helmChart, config Overrides) (job helmjob.Job, digest string, err error) {
	spec := chart.Spec
	job = c.bareJob(chart, cmp.Or(spec.TargetNamespace, chart.Namespace))
	job.Version, job.Set, job.CreateNamespace, job.TakeOwnership = spec.Version, spec.Set, spec.CreateNamespace, spec.TakeOwnership
	job.Reinstall = cmp.Or(config.FailurePolicy, spec.FailurePolicy) != "abort"
	if err := errors.Join(c.findChart(&job, spec), c.findAccess(ctx, &job.Access, chart)); err != nil {
		return job, "", err
	}
	var watched []string
	for _, from := range []Overrides{spec.Overrides, config} {
		job.Values, watched = append(job.Values, from.ValuesContent), append(watched, from.ValuesContent)
		for _, ref := range from.ValuesSecrets {
			secret, err := c.secrets.Secrets(chart.Namespace).Get(ref.Name)
			if err != nil && !ref.IgnoreUpdates { // such a Secret is optional
				return job, "", err
			}
			for _, key := range ref.Keys {
				text, has := cmp.Or(secret, &corev1.Secret{}).Data[key]
				if !has && !ref.IgnoreUpdates {
					return job, "", fmt.Errorf("the Secret %s has no key %s", ref.Name, key)
				}
				if job.Values, watched = append(job.Values, string(text)), append(watched, ref.Name, key); !ref.IgnoreUpdates {
					// Its content would let those who see the status try guesses.
					watched = append(watched, fmt.Sprintf("%x", sha256.Sum256(slices.Concat(text, []byte(secret.UID)))))
				}
			}
		}
	}
	state := job
	state.Values, state.Kubeconfig, state.Access = watched, "", helmjob.Access{}
	text, err := json.Marshal(state)
	return job, fmt.Sprintf("%.16x", sha256.Sum256(text)), err
}

func (c *controller) findChart(job *helmjob.Job, spec chartSpec) (err error) {
	switch file, static := strings.CutPrefix(spec.Chart, staticPrefix); {
	case spec.ChartContent != "":
		if job.Archive, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(spec.ChartContent), "")); err != nil {
			return health.Problemf("give it the output of `base64 CHART.tgz`", "chartContent is not base64")
		}
	case static:
		folder, err := os.OpenRoot(c.StaticDir)
		if err == nil {
			defer folder.Close()
			job.Archive, err = folder.ReadFile(file)
		}
		if err != nil || len(job.Archive) == 0 {
			return health.Problemf("put it there on every server", "cannot read %s in %s", file, c.StaticDir)
		}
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

func (c *controller) findAccess(ctx context.Context, access *helmjob.Access, chart *helmChart) error {
	spec := chart.Spec
	*access = helmjob.Access{CA: []byte(spec.RepoCA), PassCredentials: spec.AuthPassCredentials, PlainHTTP: spec.PlainHTTP, SkipVerify: spec.InsecureSkipTLSVerify}
	var errs []error
	secret := func(ref corev1.LocalObjectReference) map[string][]byte {
		if ref.Name == "" {
			return nil
		}
		found, err := c.secrets.Secrets(chart.Namespace).Get(ref.Name)
		errs = append(errs, err)
		return cmp.Or(found, &corev1.Secret{}).Data
	}
	login := secret(spec.AuthSecret)
	access.Username, access.Password = string(login[corev1.BasicAuthUsernameKey]), string(login[corev1.BasicAuthPasswordKey])
	access.DockerConfig = secret(spec.DockerRegistrySecret)[corev1.DockerConfigJsonKey]
	if name := spec.RepoCAConfigMap.Name; name != "" {
		cas, err := c.Client.CoreV1().ConfigMaps(chart.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, key := range slices.Sorted(maps.Keys(cas.Data)) {
			access.CA = append(access.CA, "\n"+cas.Data[key]...)
		}
	}
	return errors.Join(errs...)
}

// run does a job in a child, whose memory goes with it.
func run(ctx context.Context, job helmjob.Job) (result helmjob.Result, err error) {
	home, err := os.MkdirTemp(paths.RunServer, "helm")
	if err != nil {
		return result, err
	}
	defer func() { _ = os.RemoveAll(home) }()
	// Hooks before and after each get the time limit.
	ctx, cancel := context.WithTimeout(ctx, 2*job.Timeout+time.Minute)
	defer cancel()
	var out bytes.Buffer
	child := supervise.Child{Command: helmjob.Command, Input: job, Output: &out, Env: []string{"HOME=" + home, "TMPDIR=" + home}}
	// The host's own Helm settings and plugins are not the cluster's.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasSuffix(strings.ToUpper(name), "_PROXY") || strings.HasPrefix(name, "SSL_CERT_") {
			child.Env = append(child.Env, variable)
		}
	}
	if err := child.RunOnce(ctx); err != nil {
		return result, err
	}
	return result, json.Unmarshal(out.Bytes(), &result)
}
