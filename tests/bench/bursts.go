package main

import (
	"context"
	"fmt"
	"strings"
)

// A step of a burst is work, and what to make of the memory once the host has rested from it.
type step struct {
	work   func(*server) error
	record func(idle, now float64)
}

// burst takes an idle server of its own through the steps, so that it inherits no other burst's remains.
func (t *trial) burst(ctx context.Context, s subject, steps ...step) error {
	return withServer(ctx, s, func(srv *server) error {
		idle, err := t.settledMemory(ctx, srv.host, srv.works)
		if err != nil {
			return err
		}
		for _, step := range steps {
			if err := t.busy(func() error { return step.work(srv) }); err != nil {
				return err
			}
			now, err := t.settledMemory(ctx, srv.host, srv.works)
			if err != nil {
				return err
			}
			step.record(idle.anonymous, now.anonymous)
		}
		return nil
	})
}

func (t *trial) shareOfIdle(m measure) func(idle, now float64) {
	return func(idle, now float64) { t.record(m, 100*now/idle) }
}

func (t *trial) afterPods(ctx context.Context, s subject) error {
	const further = manyPods - 1 // the web pod is the first
	return t.burst(ctx, s,
		step{func(srv *server) error { return srv.runPods(ctx, further) }, func(idle, now float64) { t.record(podMemory, (now-idle)/further) }},
		step{func(srv *server) error { return srv.deletePods(ctx) }, t.shareOfIdle(podsLeft)})
}

func (t *trial) afterExplain(ctx context.Context, s subject) error {
	return t.burst(ctx, s, step{func(srv *server) error { return srv.kubectl(ctx, "explain", "pods", "--recursive") }, t.shareOfIdle(explainLeft)})
}

func (t *trial) afterApply(ctx context.Context, s subject) error {
	const file = "/run/apps.yaml"
	return t.burst(ctx, s, step{func(srv *server) error {
		if err := srv.writeFile(file, apps(125)); err != nil {
			return err
		}
		if err := srv.kubectl(ctx, "apply", "--filename="+file); err != nil {
			return err
		}
		return srv.kubectl(ctx, "delete", "--wait=false", "--filename="+file)
	}, t.shareOfIdle(applyLeft)})
}

// apps is a manifest with four objects and 8 KiB of data for each app, and no pods.
func apps(count int) string {
	var manifest strings.Builder
	for i := range count {
		fmt.Fprintf(&manifest, `---
{apiVersion: v1, kind: ConfigMap, metadata: {name: %[1]s}, data: {settings: "%[2]s"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: %[1]s}, stringData: {key: "%[3]s"}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{port: 80}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: 0
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: main, image: images.test/app, envFrom: [{configMapRef: {name: %[1]s}}, {secretRef: {name: %[1]s}}]}]}
`, fmt.Sprint("app-", i), randomText(6<<10), randomText(2<<10))
	}
	// A file that begins with a brace would be read as JSON.
	return "# Apps\n" + manifest.String()
}
