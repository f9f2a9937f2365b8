// Package controllermanager embeds kube-controller-manager.
package controllermanager

import (
	"context"

	"k8s.io/client-go/informers"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app/options"

	"skerry/embed/upstream"
)

const setting = "kube-controller-manager-arg"

// New parses args and returns the function that runs the controllers. Where the
// API server is in this process, that takes its informers, and otherwise nil.
func New(args []string) (run func(context.Context, informers.SharedInformerFactory) error, err error) {
	o, err := options.NewKubeControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	known, disabled, aliases := app.KnownControllers(), app.ControllersDisabledByDefault(), app.ControllerAliases()
	flags := o.Flags(known, disabled, aliases)
	o.ParsedFlags = &flags
	if err := upstream.ParseNamed(setting, args, flags); err != nil {
		return nil, err
	}
	return func(ctx context.Context, apiServers informers.SharedInformerFactory) error {
		if err := o.Validate(known, disabled, aliases); err != nil {
			return upstream.Refused(setting, err)
		}
		config, err := o.Config(ctx, known, disabled, aliases)
		if err != nil {
			return err
		}
		if apiServers == nil || config.ComponentConfig.Generic.LeaderElection.LeaderElect {
			return app.Run(ctx, config.Complete())
		}
		return runBesideAPIServer(ctx, config.Complete(), apiServers)
	}, nil
}
