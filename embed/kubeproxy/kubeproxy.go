// Package kubeproxy embeds kube-proxy.
package kubeproxy

import (
	"context"
	"errors"

	"github.com/spf13/pflag"
	"k8s.io/kubernetes/cmd/kube-proxy/app"
	utilflag "k8s.io/kubernetes/pkg/util/flag"

	"skerry/embed/upstream"
	"skerry/internal/supervise"
)

const setting = "kube-proxy-arg"

// New parses args and returns the function that runs kube-proxy. That works
// once per process.
func New(args []string) (run func(context.Context) error, err error) {
	o, flags, err := parse(args)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		upstream.FatalOn("Node is being deleted", supervise.Restart(errors.New("this Node was deleted")))
		upstream.FatalOn("NodeIPs changed for the node", supervise.Restart(errors.New("this Node's addresses changed")))
		if err := errors.Join(o.Complete(flags), o.Validate()); err != nil {
			return upstream.Refused(setting, err)
		}
		// That listener has no authentication, and the kubelet's serves the same metrics.
		// No value of the flag turns it off, and only a valid one passes the checks above.
		if metrics := flags.Lookup("metrics-bind-address"); !metrics.Changed {
			*metrics.Value.(*utilflag.IPPortVar).Val = ""
		}
		// kube-proxy has no way to stop. Its rules outlive the process.
		done := make(chan error, 1)
		go func() { done <- o.Run(context.WithoutCancel(ctx)) }()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return nil
		}
	}, nil
}

// Cleanup removes the rules of every kube-proxy mode.
func Cleanup(ctx context.Context) error {
	o, flags, err := parse([]string{"--cleanup"})
	if err != nil {
		return err
	}
	if err := o.Complete(flags); err != nil {
		return err
	}
	return o.Run(ctx)
}

func parse(args []string) (*app.Options, *pflag.FlagSet, error) {
	o := app.NewOptions()
	flags := pflag.NewFlagSet("kube-proxy", pflag.ContinueOnError)
	o.AddFlags(flags)
	flags, err := upstream.Parse(setting, args, flags)
	return o, flags, err
}
