// Package daemon joins the two roles into Skerry's long-running processes, and
// gives them their life cycle: lock, start, restart, stop.
package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"runtime"
	"time"

	"skerry/airgap/upgrade"
	"skerry/embed/upstream"
	"skerry/internal/atomicfile"
	"skerry/internal/config"
	"skerry/internal/datadir"
	"skerry/internal/depot"
	"skerry/internal/doctor"
	"skerry/internal/gctune"
	"skerry/internal/health"
	"skerry/internal/host"
	"skerry/internal/log"
	"skerry/internal/memory"
	"skerry/internal/paths"
	"skerry/internal/sdnotify"
	"skerry/internal/supervise"
	"skerry/internal/version"
)

// assembler prepares a role and returns its components.
type assembler func(context.Context, *config.Settings) ([]supervise.Component, error)

// run is the node process. A failure before it has ever been ready ends it,
// for someone is watching; a later one restarts it, for nobody is.
func run(ctx context.Context, s *config.Settings, role config.Role, assemble assembler) error {
	self := supervise.RememberSelf()
	notifyReady := sdnotify.Take()
	memory.Essential.Apply(os.Getpid()) // before there is a child to inherit it
	gctune.Start()
	if done, err := holdTrial(ctx, self, notifyReady); done {
		return err
	}
	for _, prefix := range []string{"SKERRY_", "K3S_"} { // or every shim and plugin would inherit them
		_ = errors.Join(os.Unsetenv(prefix+"TOKEN"), os.Unsetenv(prefix+"AGENT_TOKEN"), os.Unsetenv(prefix+"DATASTORE_ENDPOINT"),
			os.Unsetenv(prefix+"ETCD_S3_SECRET_KEY"), os.Unsetenv(prefix+"ETCD_S3_SESSION_TOKEN"))
	}
	began := time.Now()
	release, err := claimHost(ctx, s, role)
	if err != nil && supervise.Restarted() && !errors.Is(err, errAlreadyRunning) {
		return self.Restart(ctx, err)
	}
	if err != nil {
		return err
	}
	defer release()
	v := version.Get()
	log.Infof("Starting Skerry %s with Kubernetes %s on %s", v.Version, v.Kubernetes, s.Node.Name)

	wasReady := supervise.Restarted()
	err = runComponents(ctx, s, assemble, func() {
		wasReady = true
		log.Infof("Skerry is ready after %.1f s", time.Since(began).Seconds())
		notifyReady()
	})
	if ctx.Err() == nil {
		if !wasReady && !errors.Is(err, supervise.ErrRestart) || errors.Is(err, supervise.ErrBadSettings) {
			return err
		}
		if err := self.Restart(ctx, err); err != nil {
			return err
		}
	}
	if host.ShuttingDown(context.WithoutCancel(ctx)) {
		// A fresh process has no kubelet to start the pods again or report them as failed.
		log.Infof("The host is shutting down")
		return self.Exec(KillallCommand)
	}
	log.Infof("Stopped. Pods keep running; `skerry killall` stops them")
	return nil
}

func runComponents(ctx context.Context, s *config.Settings, assemble assembler, ready func()) error {
	ctx, err := captureUpstream(ctx, s)
	if err != nil {
		return err
	}
	components, err := assemble(ctx, s)
	if err != nil {
		return err
	}
	// killall needs the settings that the pods were started under.
	text, err := json.Marshal(s)
	if err == nil {
		err = atomicfile.Write(paths.RunSettings, text, 0o600)
	}
	if err != nil {
		return err
	}
	return serve(ctx, ready, append(components, watchDisk(s.DataDir))...)
}

func serve(ctx context.Context, ready func(), components ...supervise.Component) error {
	group := supervise.NewGroup(components...)
	stop, err := group.ServeStatus(paths.NodeSocket)
	if err != nil {
		return err
	}
	defer stop()
	return group.Run(ctx, ready)
}

// join runs a role's way into its cluster as a group of its own, so that
// `skerry status` tells what it waits for.
func join(ctx context.Context, enter func(context.Context, func(error)) error) error {
	joining, done := context.WithCancel(ctx)
	defer done()
	err := serve(joining, func() {}, supervise.Component{Name: "join", Run: func(ctx context.Context, report func(error)) error {
		err := enter(ctx, report)
		if err == nil {
			done()
		}
		return err
	}})
	if err != nil {
		return err
	}
	return ctx.Err()
}

// captureUpstream returns a context that a component's fatal error ends.
func captureUpstream(ctx context.Context, s *config.Settings) (context.Context, error) {
	log.SetDebug(s.Debug)
	if s.Node.EnablePprof && runtime.MemProfileRate == 0 { // scripts/build.sh turns it off
		runtime.MemProfileRate = 512 << 10
	}
	ctx, fail := context.WithCancelCause(ctx)
	return ctx, errors.Join(upstream.SetGateDefaults(), upstream.CaptureLogs(s.Verbosity, fail))
}

var errAlreadyRunning = errors.New("Skerry is already running on this machine") //nolint:staticcheck // a name

// claimHost refuses to start, before anything changes, where Skerry cannot work.
func claimHost(ctx context.Context, s *config.Settings, role config.Role) (release func(), err error) {
	if err := NeedRoot(); err != nil {
		return nil, err
	}
	hostLock, holder, err := datadir.LockHost()
	if errors.Is(err, datadir.ErrLocked) {
		return nil, health.Problemf("stop it first, or see `skerry status`", "%w, as process %d", errAlreadyRunning, holder)
	}
	if err != nil {
		return nil, err
	}
	warnings, err := doctor.Preflight(ctx, s, role)
	if err != nil {
		return nil, err
	}
	dataLock, err := datadir.Open(s.DataDir)
	if err != nil {
		return nil, err
	}
	atOnce, cancel := context.WithTimeout(ctx, 0)
	_ = depot.Depot(s.DataDir.Depot()).Reclaim(atOnce) // a command that holds the depot has done so
	cancel()
	if reserve(s.DataDir).Spend() {
		log.Warnf("The disk of %s is full, so Skerry starts on the space that it had reserved", s.DataDir)
	}
	// The old binary must be able to take over until the upgrade is confirmed.
	if _, onTrial, _ := upgrade.Here(); !onTrial {
		if err := datadir.Migrate(s.DataDir); err != nil {
			return nil, err
		}
	}
	if s.LogFile != "" {
		file, err := log.OpenFile(s.LogFile, maxLogBytes)
		if err != nil {
			return nil, health.Problemf("correct --log", "cannot open the log: %w", err)
		}
		log.SetOutput(io.MultiWriter(os.Stderr, file))
	}
	if role == config.RoleServer { // an agent checks again once it knows its cluster
		for _, warning := range warnings {
			log.Warnf("%v", warning)
		}
	}
	return func() {
		dataLock.Close()
		hostLock.Close()
	}, nil
}

// NeedRoot fails for any other user.
func NeedRoot() error {
	if os.Geteuid() != 0 {
		return health.Problemf("run it with sudo", "this command needs root")
	}
	return nil
}
