package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/config"
	"skerry/internal/log"
	"skerry/internal/supervise"
)

func serverCommand() *cobra.Command {
	return roleCommand("server", "Run a control plane and a node", config.RoleServer, daemon.Server)
}

func agentCommand() *cobra.Command {
	return roleCommand("agent", "Run a node that joins a server", config.RoleAgent, daemon.Agent)
}

func roleCommand(name, short string, role config.Role, run func(context.Context, *config.Settings) error) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs}
	loader := config.Register(cmd.Flags(), role)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return supervise.BadSettings(loader.FlagError(err)) })
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := load(loader)
		if err != nil {
			return err
		}
		return run(cmd.Context(), settings)
	}
	return cmd
}

func load(loader *config.Loader) (*config.Settings, error) {
	settings, warnings, err := loader.Load(os.Getenv)
	for _, warning := range warnings {
		log.Warnf("%s", warning)
	}
	if err != nil {
		return nil, supervise.BadSettings(err)
	}
	return settings, nil
}

// childCommand is a process that `skerry server` starts.
func childCommand(name string, run func(context.Context) error) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd.Context()) }}
}

func killallCommand() *cobra.Command {
	return &cobra.Command{
		Use: daemon.KillallCommand, Short: "Stop Skerry and its pods, and keep the data", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return daemon.Killall(cmd.Context()) },
	}
}
