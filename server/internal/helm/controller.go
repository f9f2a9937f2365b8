// Package helm installs, upgrades and uninstalls the releases that HelmCharts describe.
package helm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic/dynamicinformer"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"skerry/internal/health"
	"skerry/internal/helmjob"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/server/internal/addon"
)

const (
	finalizer = "skerry.internal/helm"
	// jobsAtOnce lets one chart's hook wait for another chart, and still bounds the memory.
	jobsAtOnce = 2
)

func resource(name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "helm.cattle.io", Version: "v1", Resource: name}
}

// Options configure the controller.
type Options struct {
	// Kubeconfig is the file with which jobs reach the cluster.
	Kubeconfig string
	StaticDir  string
}

type controller struct {
	addon.API
	Options
	secrets corelisters.SecretLister
	wake    supervise.Trigger
	slots   chan struct{}
	jobs    sync.WaitGroup

	mu    sync.Mutex // guards tasks, and their busy and again
	tasks map[types.UID]*task
}

// task is the controller's memory of one chart.
type task struct {
	// busy is set while it is looked at, and again if it may have changed since that began.
	busy, again bool
	// failed is what the last job was given, if that is not to be tried before retryAt.
	failed  string
	retryAt time.Time
	backoff supervise.Backoff
	alarm   *time.Timer
}

// wakeIn replaces any earlier request, or each pass would add to them.
func (t *task) wakeIn(delay time.Duration, wake supervise.Trigger) {
	if t.alarm != nil {
		t.alarm.Stop()
	}
	t.alarm = time.AfterFunc(max(delay, time.Until(t.retryAt)), wake.Fire)
}

// New returns the controller.
func New(api addon.API, o Options) addon.Run {
	secrets := api.Informers.Core().V1().Secrets()
	c := &controller{API: api, Options: o, secrets: secrets.Lister(), wake: supervise.NewTrigger(), slots: make(chan struct{}, jobsAtOnce)}
	secretsSynced := c.wake.Follow(secrets.Informer())
	return func(ctx context.Context, report func(error)) error {
		defer c.jobs.Wait()
		c.tasks = map[types.UID]*task{}
		if report(nil); !secretsSynced(ctx) || !addon.AwaitResource(ctx, c.Dynamic, resource("helmcharts")) || !addon.AwaitResource(ctx, c.Dynamic, resource("helmchartconfigs")) {
			return nil
		}
		factory := dynamicinformer.NewDynamicSharedInformerFactory(c.Dynamic, 0)
		charts, configs := factory.ForResource(resource("helmcharts")).Informer(), factory.ForResource(resource("helmchartconfigs")).Informer()
		loop := addon.Loop(c.wake, func(ctx context.Context) error {
			c.reconcile(ctx, charts.GetStore(), configs.GetStore())
			return nil
		}, charts, configs)
		factory.Start(ctx.Done())
		return loop(ctx, report)
	}
}

func (c *controller) reconcile(ctx context.Context, charts, configs cache.Store) {
	c.mu.Lock()
	defer c.mu.Unlock()
	tasks := map[types.UID]*task{}
	for _, item := range charts.List() {
		chart := item.(metav1.Object)
		t := cmp.Or(c.tasks[chart.GetUID()], &task{backoff: supervise.Backoff{Min: 2 * time.Second, Max: 5 * time.Minute}})
		if tasks[chart.GetUID()], t.again = t, t.busy; !t.busy {
			t.busy = true
			c.jobs.Go(func() { c.attend(ctx, t, chart.GetNamespace(), chart.GetName(), configs) })
		}
	}
	c.tasks = tasks
	if config, exists, _ := configs.GetByKey("kube-system/traefik"); exists && !slices.Contains(charts.ListKeys(), "kube-system/traefik") {
		c.Events.Warn(ctx, resource("").GroupVersion().WithKind("HelmChartConfig"), config.(metav1.Object), "NoEffect", "Skerry's ingress is not Traefik, so these values change nothing")
	}
}

func (c *controller) attend(ctx context.Context, t *task, namespace, name string, configs cache.Store) {
	err := c.converge(ctx, t, namespace, name, configs)
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.busy = false; t.again {
		c.wake.Fire()
	} else if addon.Settled(err) != nil {
		log.Debugf("HelmChart %s/%s: %v", namespace, name, err)
		t.wakeIn(10*time.Second, c.wake)
	}
}

func convert(from *unstructured.Unstructured, into any) error {
	text, err := from.MarshalJSON()
	return errors.Join(err, json.Unmarshal(text, into))
}

// converge reads the chart afresh, since the cache may not have the last job's outcome yet.
func (c *controller) converge(ctx context.Context, t *task, namespace, name string, configs cache.Store) error {
	live, err := c.Dynamic.Resource(resource("helmcharts")).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var chart helmChart
	var config helmChartConfig
	invalid := convert(live, &chart)
	if stored, exists, _ := configs.GetByKey(namespace + "/" + name); exists {
		invalid = errors.Join(invalid, convert(stored.(*unstructured.Unstructured), &config))
	}
	if live.GetDeletionTimestamp() != nil {
		return c.remove(ctx, t, &chart)
	}
	job, digest, err := c.jobFor(ctx, &chart, config.Spec)
	if at := chart.Status.Namespace; err == nil && chart.Status.Revision > 0 && at != job.Namespace {
		err = health.Problemf("set targetNamespace back, or delete the HelmChart and create it again", "the release is in %s, and moving it would delete its volumes", at)
	}
	if err = cmp.Or(invalid, err); err != nil {
		t.wakeIn(30*time.Second, c.wake) // files and ConfigMaps are not watched
		return c.report(ctx, &chart, chart.Status, "InvalidSpec", err)
	}
	status := chart.Status
	if status.Digest != digest {
		status.Digest, status.Failures, status.Deployed = digest, 0, false
	} else if status.Deployed {
		return c.report(ctx, &chart, status, "Deployed", nil)
	}
	aborted := status.Failures > 0 && status.Aborted
	if limit := cmp.Or(chart.Spec.BackOffLimit, new(1000)); status.Failures > *limit || aborted || t.waits(digest) {
		return nil
	}
	return c.deploy(ctx, t, &chart, status, job)
}

func (t *task) waits(digest string) bool { return t.failed == digest && time.Now().Before(t.retryAt) }

func (c *controller) deploy(ctx context.Context, t *task, chart *helmChart, status chartStatus, job helmjob.Job) error {
	if err := c.setFinalizer(ctx, chart, true); err != nil {
		return err
	}
	if old := status.Namespace; old != "" && old != job.Namespace {
		if _, err := c.try(ctx, t, status.Digest, c.uninstallJob(chart)); err != nil {
			return c.report(ctx, chart, chart.Status, "UninstallFailed", err)
		}
	}
	// Said first, so that after a crash the release is found again.
	status.Namespace = job.Namespace
	if status.Failures == 0 {
		if err := c.report(ctx, chart, status, "Deploying", nil); err != nil {
			return err
		}
	}
	result, err := c.try(ctx, t, status.Digest, job)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		if status.Failures++; status.Failures == 1 {
			log.Warnf("HelmChart %s/%s failed: %v", chart.Namespace, chart.Name, err)
		}
		// A repository that is out of reach has left nothing to look into.
		status.Aborted = !job.Reinstall && !strings.HasPrefix(err.Error(), helmjob.FetchFailed)
		return c.report(ctx, chart, status, "DeployFailed", err)
	}
	log.Infof("Deployed HelmChart %s/%s as revision %d", chart.Namespace, chart.Name, result.Revision)
	status.Deployed = true
	status.Failures, status.Aborted, status.Revision, status.ChartVersion = 0, false, result.Revision, result.ChartVersion
	return c.report(ctx, chart, status, "Deployed", nil)
}

func (c *controller) uninstallJob(chart *helmChart) helmjob.Job {
	return helmjob.Job{Kubeconfig: c.Kubeconfig, Release: chart.Name, Namespace: chart.Status.Namespace, Timeout: chart.Spec.TimeLimit(), Uninstall: true}
}

func (c *controller) remove(ctx context.Context, t *task, chart *helmChart) error {
	const digest = "uninstall"
	if !slices.Contains(chart.Finalizers, finalizer) || t.waits(digest) {
		return nil
	}
	if chart.Status.Namespace != "" {
		if _, err := c.try(ctx, t, digest, c.uninstallJob(chart)); err != nil {
			return c.report(ctx, chart, chart.Status, "UninstallFailed", err)
		}
		log.Infof("Uninstalled HelmChart %s/%s", chart.Namespace, chart.Name)
	}
	return c.setFinalizer(ctx, chart, false)
}

// try runs a job, and plans the next try if it fails.
func (c *controller) try(ctx context.Context, t *task, digest string, job helmjob.Job) (helmjob.Result, error) {
	c.slots <- struct{}{}
	defer func() { <-c.slots }()
	result, err := run(ctx, job)
	if err == nil || t.failed != digest {
		t.backoff.Reset()
	}
	if t.failed = ""; err != nil {
		delay := t.backoff.Next()
		t.failed, t.retryAt = digest, time.Now().Add(delay)
		t.wakeIn(delay, c.wake)
	}
	return result, err
}
