package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strings"
	"syscall"
	"time"

	"skerry/agent"
	"skerry/internal/config"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/service"
	"skerry/internal/supervise"
)

// KillallCommand is the subcommand that runs Killall.
const KillallCommand = "killall"

// Killall stops Skerry if it runs, and then its pods.
func Killall(ctx context.Context) error {
	if err := NeedRoot(); err != nil {
		return err
	}
	lock, err := takeOver(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()

	text, err := os.ReadFile(paths.RunSettings)
	if errors.Is(err, fs.ErrNotExist) {
		log.Infof("No pods to stop")
		return nil
	}
	var s config.Settings
	if err := errors.Join(err, json.Unmarshal(text, &s)); err != nil {
		return err
	}
	if ctx, err = captureUpstream(ctx, &s); err != nil {
		return err
	}
	log.Infof("Stopping pods")
	if err := agent.Killall(ctx, &s); err != nil {
		return err
	}
	log.Infof("Stopped all pods. The data in %s is kept", s.DataDir)
	return os.Remove(paths.RunSettings)
}

// takeOver stops the running Skerry, and holds the host's lock in its place.
func takeOver(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
	defer cancel()
	for asked := 0; ; {
		lock, holder, err := datadir.LockHost()
		if !errors.Is(err, datadir.ErrLocked) {
			return lock, err
		}
		if holder > 0 && holder != asked {
			asked = holder
			log.Infof("Stopping Skerry (process %d)", holder)
			if err := stopProcess(ctx, holder); err != nil {
				return nil, err
			}
		}
		if !supervise.Sleep(ctx, 50*time.Millisecond) {
			return nil, health.Problemf(fmt.Sprintf("run `kill -9 %d`, then this command again", holder), "Skerry did not stop")
		}
	}
}

// stopProcess goes through the init if that would otherwise restart the process.
func stopProcess(ctx context.Context, pid int) error {
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	for line := range strings.Lines(string(cgroups)) {
		if unit := path.Base(strings.TrimSpace(line)); host.Systemd() && strings.HasPrefix(unit, "skerry") && strings.HasSuffix(unit, ".service") {
			return exec.CommandContext(ctx, "systemctl", "stop", "--", unit).Run()
		}
	}
	if installed, _ := service.Installed(); installed.Name != "" && installed.Active(ctx) {
		return installed.Stop(ctx)
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}
