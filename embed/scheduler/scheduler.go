// Package scheduler embeds kube-scheduler.
package scheduler

import (
	"context"
	"errors"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"skerry/embed/upstream"
)

const setting = "kube-scheduler-arg"

// New parses args and returns the function that runs the scheduler.
func New(args []string) (run func(context.Context) error, err error) {
	o := options.NewOptions()
	if err := upstream.ParseNamed(setting, args, *o.Flags); err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		config, scheduler, err := app.Setup(ctx, o)
		if errors.As(err, new(utilerrors.Aggregate)) { // only validation returns a list
			return upstream.Refused(setting, err)
		}
		if err != nil {
			return err
		}
		return app.Run(ctx, config, scheduler)
	}, nil
}
