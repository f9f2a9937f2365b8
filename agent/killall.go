package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"skerry/agent/internal/cri"
	"skerry/embed/kubeproxy"
	"skerry/internal/config"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/netplugin"
)

// Killall stops the pods that a stopped Skerry left, and removes their mounts
// and network. It keeps all data.
func Killall(ctx context.Context, s *config.Settings) error {
	if s.Server.DisableAgent {
		return nil
	}
	r, err := newRuntime(s)
	if err != nil {
		return err
	}
	errs := []error{r.stopAll(ctx), unmountUnder(paths.Kubelet+"/pods/", paths.Run+"/"), netplugin.Cleanup(ctx, s.Cluster.PodCIDRs)}
	if !s.Cluster.DisableKubeProxy {
		// It also tries the modes whose programs this host lacks, and fails on those.
		if err := kubeproxy.Cleanup(ctx); err != nil {
			log.Debugf("Removing kube-proxy's rules: %v", err)
		}
	}
	return errors.Join(append(errs, os.RemoveAll(paths.CNIState), os.RemoveAll(paths.CNIConfig))...)
}

// stopAll brings the embedded containerd back for as long as it takes.
func (r *runtime) stopAll(ctx context.Context) error {
	all := func(*cri.Sandbox) bool { return true }
	if !r.embedded() {
		return r.stopPods(ctx, all)
	}
	if _, err := os.Stat(paths.ContainerdState); err != nil {
		return nil //nolint:nilerr // it has not run since the host booted
	}
	if err := r.repairStore(ctx); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stopped := make(chan error, 1)
	err := r.runContainerd(ctx, func(error) {
		stopped <- r.stopPods(ctx, all)
		stop()
	})
	select {
	case err = <-stopped:
	default:
	}
	return err
}

// unmountUnder detaches mounts, and never touches the files in them.
func unmountUnder(dirs ...string) error {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(m.Mountpoint, dir) }), false
	})
	errs := []error{err}
	for _, m := range slices.Backward(mounts) {
		// A mount may have gone with its peer.
		if err := unix.Unmount(m.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
			errs = append(errs, fmt.Errorf("unmounting %s: %w", m.Mountpoint, err))
		}
	}
	return errors.Join(errs...)
}
