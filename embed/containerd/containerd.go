// Package containerd embeds the containerd daemon.
package containerd

import (
	"context"
	"iter"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/cmd/containerd/server"
	srvconfig "github.com/containerd/containerd/v2/cmd/containerd/server/config"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/version"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"google.golang.org/grpc"

	"skerry/internal/health"
	"skerry/internal/supervise"
)

// Options configure the daemon.
type Options struct {
	ConfigFile string
	Socket     string
	// Intercept, if set, sees every unary call, CRI's included.
	Intercept grpc.UnaryServerInterceptor
	// Ready is called once running containers have been adopted.
	Ready func()
}

// Run serves until ctx ends, and leaves containers running. It works once per
// process.
func Run(ctx context.Context, o Options) error {
	registerGRPC(o.Socket, o.Intercept)
	config := &srvconfig.Config{Version: version.ConfigVersion}
	all := slices.Values(registry.Graph(func(*plugin.Registration) bool { return false }))
	if err := srvconfig.LoadConfigWithPlugins(ctx, o.ConfigFile, func() iter.Seq[plugin.Registration] { return all }, config); err != nil {
		return supervise.BadSettings(health.Problemf("correct the template beside it", "%s: %w", o.ConfigFile, err))
	}
	if err := server.CreateTopLevelDirectories(config); err != nil {
		return err
	}
	if err := mount.SetTempMountLocation(filepath.Join(config.Root, "tmpmounts")); err != nil {
		return err
	}
	if _, err := mount.CleanupTempMounts(0); err != nil {
		return err
	}

	// A daemon that is starting is left to end with the process: CRI adopts
	// containers in the background, and panics if the store closes under it.
	starting := context.WithoutCancel(ctx)
	daemon, err := server.New(starting, config)
	if err != nil {
		return err
	}
	if err := daemon.Start(starting); err != nil {
		return err
	}
	started := make(chan struct{})
	go func() {
		daemon.Wait()
		close(started)
		o.Ready()
	}()
	<-ctx.Done()
	if supervise.Closed(started) {
		daemon.Stop()
	}
	return nil
}
