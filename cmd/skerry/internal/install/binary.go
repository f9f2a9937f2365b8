package install

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"skerry/airgap/upgrade"
	"skerry/internal/atomicfile"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/release"
	"skerry/internal/version"
)

// stagingPrefix starts the name of the script's folder beside the binary.
const stagingPrefix = ".skerry-install."

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// placeBinary renames the binary into place, so that the old one keeps running
// and a power cut leaves one or the other.
func (i *installation) placeBinary(ctx context.Context) error {
	target := i.service.Binary
	if sameFile(i.self, target) {
		return nil
	}
	if upgraded, err := i.upgrade(ctx); upgraded || err != nil {
		return err
	}
	f, err := os.Open(i.self)
	if err != nil {
		return err
	}
	defer f.Close()
	if !strings.HasPrefix(filepath.Base(filepath.Dir(i.self)), stagingPrefix) {
		err = errors.Join(atomicfile.MkdirAll(filepath.Dir(target), 0o755), atomicfile.WriteFrom(target, f, 0o755))
	} else if err = errors.Join(f.Chown(0, 0), f.Chmod(0o755), f.Sync()); err == nil { // which spares the flash a second copy
		err = atomicfile.Rename(i.self, target)
	}
	if err == nil {
		i.sayf("Installed %s", target)
	}
	return err
}

// upgrade has a running Skerry of another version take this binary by its own
// rules, which go back if it does not work.
func (i *installation) upgrade(ctx context.Context) (upgraded bool, err error) {
	earlier := cmp.Or(i.earlier.Binary, i.service.Binary)
	installed, unknown := release.Inspect(earlier)
	if unknown != nil || installed.Version == version.Get().Version {
		return false, nil //nolint:nilerr // whatever is there is replaced
	}
	next, err := release.Inspect(i.self)
	if err != nil {
		return false, err
	}
	if !i.starts() || runningProcess() == 0 || earlier != i.service.Binary {
		if _, noData := datadir.FormatOf(i.settings.DataDir); noData != nil {
			return false, nil //nolint:nilerr // any release can start afresh
		}
		return false, upgrade.CheckJump(installed, next, i.service.Role == "server")
	}
	i.sayf("Upgrading from %s to %s", installed.Version, next.Version)
	cmd := exec.CommandContext(ctx, i.service.Binary, "upgrade", i.self, "--sha256", next.Digest.Encoded())
	cmd.Stdout, cmd.Stderr = i.out, os.Stderr
	if err := cmd.Run(); err != nil {
		return false, health.Problemf("see above, and `skerry upgrade --status`", "the upgrade did not succeed, and no setting was changed: %w", err)
	}
	return true, nil
}

// link gives the bundled tools their own names, where the machine lacks them.
func (i *installation) link() {
	if i.Symlink == "skip" || !i.service.OwnsBinary {
		return
	}
	for _, tool := range []string{"kubectl", "crictl", "ctr"} {
		link := filepath.Join(filepath.Dir(i.service.Binary), tool)
		if sameFile(link, i.service.Binary) {
			continue
		}
		if other, err := exec.LookPath(tool); i.Symlink == "force" {
			_ = os.Remove(link) // Symlink reports the reason
		} else if err == nil {
			i.sayf("Left %s as it is; Skerry's own is `skerry %s`", other, tool)
			continue
		}
		if err := os.Symlink(filepath.Base(i.service.Binary), link); err != nil {
			i.sayf("Warning: %v", err)
		} else if !slices.Contains(i.service.Links, link) {
			i.service.Links = append(i.service.Links, link)
		}
	}
}
