// Package install puts Skerry on a machine as a service, and takes it off again.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry/agent"
	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/config"
	"skerry/internal/doctor"
	"skerry/internal/health"
	"skerry/internal/service"
	"skerry/internal/version"
)

// installation is one run of the installer.
type installation struct {
	service.Options
	service  service.Service
	earlier  service.Service
	settings *config.Settings
	// self is the running binary, which the script has verified.
	self string
	out  io.Writer
}

func (i *installation) sayf(format string, args ...any) { fmt.Fprintf(i.out, format+"\n", args...) }

// Install makes the running binary this machine's Skerry. It checks all that it
// can before it changes anything.
func Install(ctx context.Context, args []string, out io.Writer) error {
	if err := daemon.NeedRoot(); err != nil {
		return err
	}
	i := &installation{out: out}
	if err := i.plan(ctx, args); err != nil {
		return err
	}
	if err := i.examine(ctx); err != nil {
		return err
	}
	if err := i.placeBinary(ctx); err != nil {
		return err
	}
	if err := i.writeService(ctx); err != nil {
		return err
	}
	if !i.starts() {
		i.sayf("Skerry %s is installed, and was not started. To start it: %s", version.Get().Version, i.service.StartCommand())
		return nil
	}
	return i.start(ctx)
}

func (i *installation) starts() bool { return !i.SkipEnable && !i.SkipStart }

func (i *installation) plan(ctx context.Context, args []string) (err error) {
	var ignored, warnings []string
	if i.Options, ignored, err = service.ReadOptions(os.Getenv); err != nil {
		return err
	}
	if i.self, err = os.Executable(); err != nil {
		return err
	}
	if i.earlier, err = service.Installed(); err != nil {
		return err
	}
	manager, err := service.FindInit()
	if err != nil {
		return err
	}
	if i.starts() && !manager.Running(ctx) {
		return health.Problemf("to prepare an image, set INSTALL_SKERRY_SKIP_START=true", "%s is installed, but is not running", manager)
	}
	args = slices.Concat(i.Exec, args)
	if i.service, err = i.Plan(i.earlier, manager, i.self, args, os.Environ()); err != nil {
		return err
	}
	// The service starts in /, so that is where relative paths lead.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	i.settings, warnings, err = i.service.Load()
	for _, warning := range slices.Concat(ignored, warnings) {
		i.sayf("Warning: %s", warning)
	}
	if err != nil {
		return err
	}
	if flag := i.service.Outranked(args); flag != "" {
		return health.Problemf("set it in only one place", "%s differs from the config file, which would win in the service", flag)
	}
	return nil
}

// examine runs doctor. For an image that boots elsewhere, its findings only warn.
func (i *installation) examine(ctx context.Context) error {
	if i.service.ConfigRole() == config.RoleAgent {
		cluster, joined := agent.Joined(i.settings.DataDir)
		if join := i.settings.Join; !joined && i.starts() && (join.Server == "" || join.Token == "") {
			return health.Problemf("set SKERRY_URL and SKERRY_TOKEN, or use the line from `skerry token create --print-join`", "an agent needs a server and a token")
		}
		i.settings.Cluster = cluster
	}
	if holder := runningProcess(); holder != 0 && i.starts() && !slices.ContainsFunc(i.candidates(), func(s service.Service) bool { return s.Active(ctx) }) {
		return health.Problemf("stop it first; its pods go on", "Skerry is already running outside this service, as process %d", holder)
	}
	if i.SkipDoctor {
		i.sayf("Warning: INSTALL_SKERRY_SKIP_DOCTOR is set, so the machine is not checked")
		return nil
	}
	warnings, err := doctor.Preflight(ctx, i.settings, i.service.ConfigRole())
	if err != nil && !i.starts() {
		warnings, err = append(warnings, err), nil
	}
	for _, warning := range warnings {
		i.sayf("Warning: %v", warning)
	}
	if err != nil {
		return fmt.Errorf("`skerry doctor` finds this machine unfit, so nothing was changed:\n%w", err)
	}
	i.sayf("Checked the machine with `skerry doctor`")
	return nil
}

// candidates are the services that a running Skerry may belong to.
func (i *installation) candidates() []service.Service {
	if i.earlier.Name == "" {
		return []service.Service{i.service}
	}
	return []service.Service{i.service, i.earlier}
}

func (i *installation) writeService(ctx context.Context) error {
	dataDir := string(i.settings.DataDir)
	if i.service.Differs(dataDir) {
		if err := markOutdated(); err != nil {
			return err
		}
	}
	i.link()
	if i.earlier.Name != "" && i.earlier.File() != i.service.File() {
		if err := i.earlier.Retire(ctx); err != nil {
			return err
		}
	}
	if err := i.service.Write(dataDir); err != nil {
		return err
	}
	for _, file := range i.earlier.Files() {
		if i.earlier.Name != "" && !slices.Contains(i.service.Files(), file) {
			_ = os.Remove(file) // it is disabled, and does no harm
		}
	}
	i.sayf("The service is %s, and its variables are in %s", i.service.File(), i.service.EnvFile())
	err := i.service.Reload(ctx)
	if !i.SkipEnable {
		err = errors.Join(err, i.service.Enable(ctx))
	}
	// The link that enables it must outlast a power cut too.
	if etc, failed := os.Open("/etc"); failed == nil {
		err = errors.Join(err, unix.Syncfs(int(etc.Fd())), etc.Close())
	}
	return err
}

func (i *installation) sayNextStep() {
	command := "sudo skerry"
	if !slices.Contains(strings.Split(os.Getenv("PATH"), ":"), filepath.Dir(i.service.Binary)) {
		command = "sudo " + i.service.Binary
	}
	i.sayf("\nSkerry %s is ready on %s. Next:", version.Get().Version, i.settings.Node.Name)
	if i.service.ConfigRole() == config.RoleAgent {
		i.sayf("  %s status              # here\n  sudo skerry kubectl get nodes   # on a server", command)
		return
	}
	i.sayf("  %[1]s kubectl get nodes\n  %[1]s token create --print-join   # prints a line that adds a machine", command)
}
