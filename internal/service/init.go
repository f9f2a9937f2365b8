package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"skerry/internal/health"
	"skerry/internal/host"
)

// Init is a service manager.
type Init string

// The service managers that Skerry knows.
const (
	Systemd Init = "systemd"
	OpenRC  Init = "openrc"
)

// FindInit prefers the one that runs. In an image that is being built, none does.
func FindInit() (Init, error) {
	if host.Systemd() {
		return Systemd, nil
	}
	if _, err := os.Stat("/sbin/openrc-run"); err == nil {
		return OpenRC, nil
	}
	if _, err := exec.LookPath("systemctl"); err == nil {
		return Systemd, nil
	}
	return "", health.Problemf("have this machine's init run `skerry server` or `skerry agent`", "neither systemd nor OpenRC is installed")
}

// Running reports whether the machine was booted with it.
func (i Init) Running(ctx context.Context) bool {
	if i == OpenRC {
		_, err := os.Stat("/run/openrc/softlevel")
		return err == nil
	}
	// Unlike a look at /run, this knows a chroot. It fails for all but "running".
	state, _ := host.Output(ctx, "systemctl", "is-system-running")
	return state != "" && state != "offline" && state != "unknown"
}

// do runs the command of the service's own init.
func (s Service) do(ctx context.Context, systemd, openRC string) error {
	line := systemd
	if s.Init == OpenRC {
		line = openRC
	}
	if line == "" {
		return nil
	}
	words := strings.Fields(strings.ReplaceAll(line, "NAME", s.Name))
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	// OpenRC would hand the installer's variables to the service, until the next boot.
	cmd.Env, cmd.Dir, cmd.WaitDelay = []string{"PATH=" + os.Getenv("PATH")}, "/", time.Second
	if out, err := cmd.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%s: %w: %s", strings.Join(words, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}

// Reload makes the init read the service's files again.
func (s Service) Reload(ctx context.Context) error {
	if !s.Init.Running(ctx) {
		return nil
	}
	return s.do(ctx, "systemctl daemon-reload", "")
}

// Enable makes the service start at boot.
func (s Service) Enable(ctx context.Context) error {
	if s.Init == Systemd && s.Dir != SystemdDir { // only a path finds it there
		if out, err := exec.CommandContext(ctx, "systemctl", "enable", s.File()).CombinedOutput(); err != nil {
			return fmt.Errorf("systemctl enable: %w: %s", err, strings.TrimSpace(string(out)))
		}
		return nil
	}
	return s.do(ctx, "systemctl enable NAME.service", "rc-update add NAME default")
}

// Restart starts the service afresh, and does not wait until it is ready.
func (s Service) Restart(ctx context.Context) error {
	_ = s.do(ctx, "systemctl reset-failed NAME.service", "") // it fails for a unit that never ran
	return s.do(ctx, "systemctl restart --no-block NAME.service", "rc-service NAME restart")
}

// Active reports whether the init keeps the service running, or is starting it.
func (s Service) Active(ctx context.Context) bool {
	if s.Init == OpenRC {
		return s.do(ctx, "", "rc-service NAME status") == nil
	}
	state, _ := host.Output(ctx, "systemctl", "is-active", s.Name+".service") // it fails for all but "active"
	return state == "active" || state == "activating" || state == "deactivating" || state == "reloading"
}

// Failed reports whether the init has given up on the service.
func (s Service) Failed(ctx context.Context) bool {
	return s.Init == Systemd && s.do(ctx, "systemctl is-failed NAME.service", "") == nil
}

// Stop stops the service, if it is active. Its pods go on.
func (s Service) Stop(ctx context.Context) error {
	if s.Name == "" || !s.Init.Running(ctx) || !s.Active(ctx) {
		return nil
	}
	return s.do(ctx, "systemctl stop NAME.service", "rc-service NAME stop")
}

// Retire stops the service, now and at every boot.
func (s Service) Retire(ctx context.Context) error {
	// These fail for a service that is not enabled, or has not failed.
	_ = s.do(ctx, "systemctl disable NAME.service", "rc-update --all delete NAME")
	err := s.Stop(ctx)
	_ = s.do(ctx, "systemctl reset-failed NAME.service", "")
	return err
}

// LogCommand is how people read the service's log.
func (s Service) LogCommand() string {
	if s.Init == OpenRC {
		return "tail " + s.LogFile()
	}
	return "journalctl -u " + s.Name
}

// LogTail returns the last lines of the log, if it can be read.
func (s Service) LogTail(ctx context.Context) string {
	command := []string{"journalctl", "--unit", s.Name + ".service", "--lines=10", "--output=cat", "--no-pager"}
	if s.Init == OpenRC {
		command = []string{"tail", "-n", "10", s.LogFile()}
	}
	tail, _ := host.Output(ctx, command[0], command[1:]...)
	return tail
}

// StartCommand is how people start the service.
func (s Service) StartCommand() string {
	if s.Init == OpenRC {
		return "rc-service " + s.Name + " restart"
	}
	return "systemctl restart " + s.Name
}
