// Package kubelet embeds the kubelet.
package kubelet

import (
	"context"
	"flag"

	"github.com/spf13/pflag"
	"k8s.io/kubernetes/cmd/kubelet/app"
	"k8s.io/kubernetes/cmd/kubelet/app/options"

	"skerry/embed/upstream"
)

const setting = "kubelet-arg"

// New checks args and returns the function that runs the kubelet. That works
// once per process. containerdSocket, if set, lets cAdvisor name containers in
// its metrics.
func New(args []string, containerdSocket string) (run func(context.Context) error, err error) {
	if containerdSocket != "" {
		if err := flag.Set("containerd", containerdSocket); err != nil {
			return nil, err
		}
	}
	config, err := options.NewKubeletConfiguration()
	if err != nil {
		return nil, err
	}
	flags := pflag.NewFlagSet("kubelet", pflag.ContinueOnError)
	own := options.NewKubeletFlags()
	own.AddFlags(flags)
	options.AddKubeletConfigFlags(flags, config)
	options.AddGlobalFlags(flags)
	if _, err := upstream.Parse(setting, args, flags); err != nil {
		return nil, err
	}

	return func(ctx context.Context) error {
		reclaimCheckpoints(own.RootDirectory)
		if err := removeDamagedCheckpoints(own.RootDirectory); err != nil {
			return err
		}
		// Only the command can merge config files, drop-ins and flags. It
		// stops on a signal or with the process, not with its context.
		command := app.NewKubeletCommand(ctx)
		done := make(chan error, 1)
		go func() { done <- command.RunE(command, args) }()
		select {
		case err := <-done:
			if err != nil {
				return err
			}
			<-ctx.Done() // it saw the signal before our turn to stop came
		case <-ctx.Done():
		}
		return nil
	}, nil
}
