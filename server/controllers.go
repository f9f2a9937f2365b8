package server

import (
	"context"
	"errors"
	"net/http"

	"k8s.io/client-go/informers"

	"skerry/embed/controllermanager"
	"skerry/embed/scheduler"
	"skerry/embed/upstream"
	"skerry/internal/health"
	"skerry/internal/supervise"
)

// ControllersCommand is the subcommand that runs Controllers.
const ControllersCommand = "controllers"

// Controllers is the process that runs the controller manager and the scheduler
// where there can be several servers. One that loses its lease exits, as it may
// on a slow disk, and must not take the datastore and the API with it.
func Controllers(ctx context.Context, o Options) error {
	web, _, err := ownClient()
	if err != nil {
		return err
	}
	components, err := o.controllers(web, true, func() informers.SharedInformerFactory { return nil })
	if err != nil {
		return err
	}
	return supervise.NewGroup(components...).Run(ctx, func() {})
}

// controllers lists them. Without runnable, they have only their checks.
func (o Options) controllers(web *http.Client, runnable bool, apiServers func() informers.SharedInformerFactory) (components []supervise.Component, err error) {
	schedulerArgs, err := o.schedulerArgs()
	if err != nil {
		return nil, err
	}
	for _, c := range []struct {
		name     string
		disabled bool
		args     []string
		create   func([]string) (func(context.Context) error, error)
	}{
		{"controller-manager", o.Server.DisableControllerManager, o.controllerManagerArgs(), func(args []string) (func(context.Context) error, error) {
			run, err := controllermanager.New(args)
			return func(ctx context.Context) error { return run(ctx, apiServers()) }, err
		}},
		{"scheduler", o.Server.DisableScheduler, schedulerArgs, scheduler.New},
	} {
		if c.disabled {
			continue
		}
		component := supervise.Component{
			Name: c.name, After: []string{"apiserver"},
			Check: health.ProbeLocal(web, "https", upstream.Value(c.args, "bind-address"), upstream.Value(c.args, "secure-port"), "/healthz"),
		}
		if runnable {
			run, err := c.create(c.args)
			if err != nil {
				return nil, err
			}
			component.Run = supervise.Blocking(run)
		}
		components = append(components, component)
	}
	return components, nil
}

// controllersOrChild runs them in this process on a lone server.
func (o Options) controllersOrChild(web *http.Client, apiServers func() informers.SharedInformerFactory) ([]supervise.Component, error) {
	components, err := o.controllers(web, !o.shared(), apiServers)
	if !o.shared() || len(components) == 0 {
		return components, err
	}
	child := &supervise.Child{Command: ControllersCommand, Input: o, Stateless: true}
	return []supervise.Component{{Name: ControllersCommand, After: []string{"apiserver"}, Run: child.Run, Check: func(ctx context.Context) (err error) {
		for _, c := range components {
			err = errors.Join(err, c.Check(ctx))
		}
		if exit := child.LastExit(); err != nil && exit != nil {
			return exit
		}
		return err
	}}}, nil
}
