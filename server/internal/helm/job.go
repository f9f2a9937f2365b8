package helm

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/internal/health"
	"skerry/internal/helmjob"
	"skerry/internal/memory"
	"skerry/internal/paths"
	"skerry/internal/supervise"
)

// jobFor also returns a digest that changes when the release must.
func (c *controller) jobFor(ctx context.Context, chart *helmChart, config helmjob.Overrides) (job helmjob.Job, digest string, err error) {
	job, watched, err := chart.Spec.Job(chart.Name, chart.Namespace, config, helmjob.Lookup{
		Secret: c.secrets.Secrets(chart.Namespace).Get, Static: c.readStatic,
		ConfigMap: func(name string) (*corev1.ConfigMap, error) {
			return c.Client.CoreV1().ConfigMaps(chart.Namespace).Get(ctx, name, metav1.GetOptions{})
		},
	})
	if err != nil {
		return job, "", err
	}
	state := job
	state.Values, state.Access, job.Kubeconfig = watched, helmjob.Access{}, c.Kubeconfig
	text, err := json.Marshal(state)
	return job, fmt.Sprintf("%.16x", sha256.Sum256(text)), err
}

func (c *controller) readStatic(file string) (archive []byte, err error) {
	folder, err := os.OpenRoot(c.StaticDir)
	if err == nil {
		defer folder.Close()
		archive, err = folder.ReadFile(file)
	}
	if err != nil || len(archive) == 0 {
		return nil, health.Problemf("put it there on every server", "cannot read %s in %s", file, c.StaticDir)
	}
	return archive, nil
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
	child := supervise.Child{Command: helmjob.Command, Input: job, Output: &out, Env: []string{"HOME=" + home, "TMPDIR=" + home}, OOMScore: memory.Expendable}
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
