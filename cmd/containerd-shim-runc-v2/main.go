// Containerd-shim-runc-v2 is containerd's shim, made fit to serve many pods.
package main

import (
	"context"

	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/manager"
	_ "github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/task/plugin"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
)

func main() {
	// Plugins run only in a shim that serves, not in one that starts or deletes another.
	registry.Register(&plugin.Registration{Type: plugins.InternalPlugin, ID: "reaper", InitFn: func(*plugin.InitContext) (any, error) {
		reapAtOnce()
		return nil, nil
	}})
	shim.RunShim(context.Background(), manager.NewShimManager("io.containerd.runc.v2"))
}
