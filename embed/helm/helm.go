// Package helm embeds Helm's SDK.
package helm

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/kube"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"skerry/internal/helmjob"
)

const maxHistory = 10

// Run does a job. It stores releases where the helm command looks for them.
func Run(ctx context.Context, job helmjob.Job) (helmjob.Result, error) {
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	kube.ManagedFieldsManager = "helm" // so that the command and Skerry can take turns
	config := action.NewConfiguration()
	if err := config.Init(&genericclioptions.ConfigFlags{KubeConfig: &job.Kubeconfig, Namespace: &job.Namespace, CacheDir: new(scratch("discovery"))}, job.Namespace, "secret"); err != nil {
		return helmjob.Result{}, err
	}
	if job.Uninstall {
		return helmjob.Result{}, uninstall(config, job)
	}
	deployed, err := deploy(ctx, config, job)
	if err != nil {
		return helmjob.Result{}, err
	}
	done := deployed.(*release.Release)
	return helmjob.Result{Revision: done.Version, ChartVersion: done.Chart.Metadata.Version}, nil
}

func deploy(ctx context.Context, config *action.Configuration, job helmjob.Job) (any, error) {
	values, err := mergeValues(job)
	if err != nil {
		return nil, err
	}
	chart, err := fetch(job)
	if err != nil {
		return nil, err
	}
	exists, err := repair(config, job)
	if err != nil {
		return nil, err
	}
	if exists {
		upgrade := action.NewUpgrade(config)
		upgrade.Namespace, upgrade.Timeout, upgrade.WaitStrategy, upgrade.MaxHistory = job.Namespace, job.Timeout, kube.HookOnlyStrategy, maxHistory
		upgrade.ResetValues, upgrade.ServerSideApply, upgrade.ForceConflicts, upgrade.TakeOwnership = true, "true", true, job.TakeOwnership
		return upgrade.RunWithContext(ctx, job.Release, chart, values)
	}
	install := action.NewInstall(config)
	install.ReleaseName, install.Namespace, install.Timeout, install.WaitStrategy = job.Release, job.Namespace, job.Timeout, kube.HookOnlyStrategy
	install.ServerSideApply, install.ForceConflicts, install.TakeOwnership, install.CreateNamespace = true, true, job.TakeOwnership, job.CreateNamespace
	return install.RunWithContext(ctx, chart, values)
}

// repair clears what a failed or interrupted job left, and reports whether there
// is a release to upgrade. One that has ever worked, or may have adopted
// objects, is never removed: that would delete volumes.
func repair(config *action.Configuration, job helmjob.Job) (exists bool, err error) {
	history, err := config.Releases.History(job.Release)
	if errors.Is(err, driver.ErrReleaseNotFound) || err == nil && len(history) == 0 {
		return false, nil
	} else if err != nil {
		return false, err
	}
	var last *release.Release
	worked := false
	for _, item := range history {
		r := item.(*release.Release)
		worked = worked || r.Info.Status == common.StatusDeployed || r.Info.Status == common.StatusSuperseded
		if last == nil || r.Version > last.Version {
			last = r
		}
	}
	switch status := last.Info.Status; {
	case !worked && job.Reinstall && !job.TakeOwnership, status == common.StatusUninstalling, status == common.StatusUninstalled:
		return false, uninstall(config, job)
	case status.IsPending():
		last.SetStatus(common.StatusFailed, "It was interrupted")
		return true, config.Releases.Update(last)
	}
	return true, nil
}

func uninstall(config *action.Configuration, job helmjob.Job) error {
	remove := action.NewUninstall(config)
	remove.IgnoreNotFound, remove.Timeout, remove.WaitStrategy, remove.DeletionPropagation = true, job.Timeout, kube.HookOnlyStrategy, "background"
	_, err := remove.Run(job.Release)
	return err
}
