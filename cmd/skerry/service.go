package main

import (
	"slices"

	"github.com/spf13/cobra"

	"skerry/cmd/skerry/internal/install"
)

func serviceCommand() *cobra.Command {
	return group("service", "Run Skerry under systemd or OpenRC", &cobra.Command{
		Use:   "install [server|agent] [FLAG...]",
		Short: "Set up the service, start it, and wait until it is ready",
		Long: `Set up the service for this binary, start it, and wait until it is ready.

It takes the role's flags and variables, and the installer's INSTALL_SKERRY_
variables. Run again, it keeps the earlier settings, and restarts Skerry only if
something has changed. A flag or variable that is given empty is removed.`,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Contains(args, "--help") || slices.Contains(args, "-h") {
				return cmd.Help()
			}
			return install.Install(cmd.Context(), args, cmd.OutOrStdout())
		},
	})
}
