// Skerry is Kubernetes for the edge in one binary.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/boltcheck"
	"skerry/internal/helmjob"
	"skerry/internal/supervise"
	"skerry/netplugin/ingress"
	"skerry/server"
)

// errSilent fails a command that has already said why.
var errSilent = errors.New("failed")

func main() {
	err := run(detachArgs())
	if err == nil {
		return
	}
	if !errors.Is(err, errSilent) {
		fmt.Fprintln(os.Stderr, supervise.ErrorPrefix+err.Error())
	}
	if errors.Is(err, supervise.ErrBadSettings) {
		os.Exit(supervise.ExitBadSettings)
	}
	if errors.Is(err, supervise.ErrRestart) {
		os.Exit(supervise.ExitRestart)
	}
	os.Exit(1)
}

func run(shown commandLine) error {
	program, args := filepath.Base(os.Args[0]), os.Args[1:]
	// The bundled tools handle their own flags and signals.
	for _, t := range tools() {
		if program == t.name {
			return t.run(args)
		}
		if len(args) > 0 && args[0] == t.name {
			return t.run(args[1:])
		}
	}
	shown.hideTokens()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	return rootCommand().ExecuteContext(ctx)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "skerry",
		Short:         "Kubernetes for the edge in one binary",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		serverCommand(), agentCommand(), killallCommand(), tokenCommand(), snapshotCommand(), certificateCommand(), secretsEncryptCommand(),
		childCommand(daemon.ControlCommand, daemon.Control), childCommand(server.ControllersCommand, daemon.Controllers),
		childCommand(helmjob.Command, daemon.Helm), childCommand(ingress.Command, daemon.Ingress),
		childCommand(boltcheck.Command, boltcheck.Child),
		bundleCommand(), upgradeCommand(), serviceCommand(), uninstallCommand(), statusCommand(), doctorCommand(), devCommand(), versionCommand(),
	)
	for _, t := range tools() {
		root.AddCommand(t.command())
	}
	addVersionFlag(root)
	return root
}
