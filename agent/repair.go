package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"skerry/agent/internal/cri"
	"skerry/embed/payload"
	"skerry/internal/atomicfile"
	"skerry/internal/boltcheck"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/sweep"
	"skerry/netplugin"
)

// repairStore empties containerd's store if one of its databases is damaged:
// images and containers can all be made again. Only that database is kept, since
// a small disk has no room for every layer twice.
func (r *runtime) repairStore(ctx context.Context) error {
	if !r.embedded() {
		return nil
	}
	root := r.DataDir.Containerd()
	begun, kept := filepath.Join(root, "clearing"), filepath.Join(root, "damaged.db")
	if _, err := os.Stat(begun); err != nil {
		damaged, err := damagedDatabase(ctx, root, r.Node.Snapshotter)
		if err != nil {
			log.Warnf("Cannot tell whether containerd's store is intact: %v", err)
		}
		if damaged == "" {
			return nil
		}
		log.Warnf("%s is damaged or lost, and is set aside. Images are imported or pulled again, and pods restart", damaged)
		if err := atomicfile.Write(begun, nil, 0o600); err != nil {
			return err
		}
		_ = os.Rename(damaged, kept) // it is only evidence
	}
	// The folder itself may be a link or a mount.
	err := r.killForgottenPods(ctx)
	if err == nil {
		err = (&sweep.Sweeper{Keep: []string{begun, kept}}).Remove(root, "*")
	}
	if err != nil {
		return health.Problemf("reboot the machine", "cannot clear containerd's damaged store: %w", err)
	}
	return errors.Join(atomicfile.SyncDir(root), os.Remove(begun), atomicfile.SyncDir(root))
}

// damagedDatabase returns one without which the store is of no use.
func damagedDatabase(ctx context.Context, root, snapshotter string) (string, error) {
	const meta = "io.containerd.metadata.v1.bolt/meta.db"
	dir := cri.SnapshotterDir(root, snapshotter)
	if len(glob(dir, "snapshots/*")) == 0 {
		damaged, err := boltcheck.Damaged(ctx, append(glob(root, meta), glob(dir, "metadata.db")...)...)
		// An index of no layers is no loss, but the snapshotter could not open it.
		if damaged == filepath.Join(dir, "metadata.db") {
			_ = os.Remove(damaged) // or else containerd tells of it
			return "", nil
		}
		return damaged, err
	}
	indexes := []string{filepath.Join(root, meta), filepath.Join(dir, "metadata.db")}
	for _, index := range indexes {
		if _, err := os.Stat(index); errors.Is(err, fs.ErrNotExist) {
			return index, nil
		}
	}
	return boltcheck.Damaged(ctx, indexes...)
}

// glob takes dir literally.
func glob(dir, pattern string) []string {
	found, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are valid
	for i := range found {
		found[i] = filepath.Join(dir, found[i])
	}
	return found
}

// killForgottenPods ends, without containerd, what it has started since the
// boot. Those pods would run twice, and hold their successors' addresses.
func (r *runtime) killForgottenPods(ctx context.Context) error {
	if _, err := os.Stat(paths.ContainerdState); err != nil {
		return nil //nolint:nilerr // it has not run since the host booted
	}
	errs := []error{payload.Unpack(r.payloadDir)}
	for _, runtime := range r.runtimes() {
		for _, container := range glob(filepath.Join(paths.ContainerdState, runtime.Name), "*/*") {
			errs = append(errs, exec.CommandContext(ctx, runtime.Path, "--root", filepath.Dir(container), "delete", "--force", filepath.Base(container)).Run())
		}
	}
	processes, err := procfs.AllProcs()
	if err := errors.Join(append(errs, err)...); err != nil {
		return err
	}
	for _, p := range processes {
		program, _ := p.Executable() // it may have ended
		if args, _ := p.CmdLine(); filepath.Base(program) == payload.Shim && slices.Contains(args, paths.ContainerdSocket) {
			_ = unix.Kill(p.PID, unix.SIGKILL)
		}
	}
	for _, spec := range glob(paths.ContainerdState, "io.containerd.runtime.v2.task/*/*/config.json") {
		removeNetworkNamespace(spec)
	}
	if err := unmountUnder(paths.ContainerdState + "/"); err != nil {
		return err
	}
	return errors.Join(netplugin.Cleanup(ctx, r.Cluster.PodCIDRs), os.RemoveAll(paths.CNIState), new(sweep.Sweeper).Remove(paths.ContainerdState, "*"))
}

// removeNetworkNamespace removes the one that containerd made for a container's spec.
func removeNetworkNamespace(specFile string) {
	var spec struct {
		Linux struct{ Namespaces []struct{ Path string } }
	}
	text, _ := os.ReadFile(specFile)
	_ = json.Unmarshal(text, &spec) // then there is none
	for _, namespace := range spec.Linux.Namespaces {
		if ours, _ := filepath.Match("/var/run/netns/cni-*", namespace.Path); ours {
			_ = errors.Join(unix.Unmount(namespace.Path, unix.MNT_DETACH), os.Remove(namespace.Path))
		}
	}
}
