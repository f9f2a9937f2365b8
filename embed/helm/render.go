package helm

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/chart/v2/util"
	release "helm.sh/helm/v4/pkg/release/v1"

	"skerry/internal/health"
	"skerry/internal/helmjob"
)

// Offline works on charts with no cluster.
type Offline struct{}

// NewOffline makes Helm keep its files in a private folder, as it does for a job.
func NewOffline(folder string) (Offline, error) {
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	return Offline{}, errors.Join(os.Setenv("TMPDIR", folder), os.Setenv("HELM_CACHE_HOME", folder))
}

// Package returns a job's chart as a .tgz, and its NAME-VERSION. Here job.Chart may also be a file or folder.
func (Offline) Package(job helmjob.Job) (archive []byte, stem string, err error) {
	defer func() { _ = os.Remove(scratch("docker.json")) }() // the next chart has logins of its own
	path, err := locate(job)
	if err != nil {
		return nil, "", err
	}
	loaded, err := loader.Load(path)
	if err != nil {
		return nil, "", err
	}
	var needs []chart.Dependency
	for _, need := range loaded.Metadata.Dependencies {
		needs = append(needs, need)
	}
	if err := action.CheckDependencies(loaded, needs); err != nil {
		return nil, "", health.Problemf("run `helm dependency build` on it", "%w", err)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		forgetTimes(loaded)
		if path, err = util.Save(loaded, scratch("packaged")); err != nil {
			return nil, "", err
		}
	}
	archive, err = os.ReadFile(path)
	return archive, loaded.Name() + "-" + loaded.Metadata.Version, err
}

// forgetTimes keeps a fresh checkout of the same chart from upgrading its release.
func forgetTimes(c *chartv2.Chart) {
	epoch := time.Unix(0, 0) // Helm would replace the zero time with now
	c.ModTime, c.SchemaModTime = epoch, epoch
	for _, file := range slices.Concat(c.Raw, c.Templates, c.Files) {
		file.ModTime = epoch
	}
	needs := slices.Clone(c.Dependencies())
	slices.SortFunc(needs, func(a, b *chartv2.Chart) int { return strings.Compare(a.Name(), b.Name()) })
	c.SetDependencies(needs...)
	for _, need := range needs {
		forgetTimes(need)
	}
}

// Render returns the YAML that installing or upgrading a release would apply, with all hooks but tests.
func (Offline) Render(ctx context.Context, job helmjob.Job) (string, error) {
	install, err := render(ctx, job, false)
	if err != nil {
		return "", err
	}
	upgrade, _ := render(ctx, job, true) // many charts cannot without the release that they upgrade
	return install + upgrade, nil
}

func render(ctx context.Context, job helmjob.Job, asUpgrade bool) (string, error) {
	values, err := mergeValues(job)
	if err != nil {
		return "", err
	}
	loaded, err := fetch(job)
	if err != nil {
		return "", err
	}
	install := action.NewInstall(action.NewConfiguration())
	install.ReleaseName, install.Namespace, install.DryRunStrategy, install.IsUpgrade = job.Release, job.Namespace, action.DryRunClient, asUpgrade
	rendered, err := install.RunWithContext(ctx, loaded, values)
	if err != nil {
		return "", err
	}
	done := rendered.(*release.Release)
	text := "\n---\n" + done.Manifest
	for _, hook := range done.Hooks {
		if !slices.Equal(hook.Events, []release.HookEvent{release.HookTest}) {
			text += "\n---\n" + hook.Manifest
		}
	}
	return text, nil
}
