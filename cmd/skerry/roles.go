package main

import (
	"os"

	"github.com/spf13/cobra"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/config"
	"skerry/internal/log"
)

func serverCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "server", Short: "Run a control plane and a node", Args: cobra.NoArgs}
	load := settingsFlags(cmd, config.RoleServer)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		settings, err := load()
		if err != nil {
			return err
		}
		return daemon.Server(cmd.Context(), settings)
	}
	return cmd
}

func controlCommand() *cobra.Command {
	return &cobra.Command{
		Use: daemon.ControlCommand, Short: "The control process that `skerry server` starts", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return daemon.Control(cmd.Context()) },
	}
}

func killallCommand() *cobra.Command {
	return &cobra.Command{
		Use: daemon.KillallCommand, Short: "Stop Skerry and its pods, and keep the data", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return daemon.Killall(cmd.Context()) },
	}
}

// settingsFlags gives cmd a role's flags, and returns the function that loads its settings.
func settingsFlags(cmd *cobra.Command, role config.Role) func() (*config.Settings, error) {
	loader := config.Register(cmd.Flags(), role)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return loader.FlagError(err) })
	return func() (*config.Settings, error) {
		settings, warnings, err := loader.Load(os.Getenv)
		for _, warning := range warnings {
			log.Warnf("%s", warning)
		}
		return settings, err
	}
}
