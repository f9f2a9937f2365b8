package main

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/cmd/skerry/internal/install"
	"skerry/internal/config"
	"skerry/internal/service"
)

func uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "uninstall", Short: "Remove Skerry, its pods and its datastore from this machine", Args: cobra.NoArgs,
		Long: `Remove the pods, mounts, links, rules, service and files that Skerry made, its
datastore included. Volumes, snapshots and files of your own stay, and are listed.
Nothing is ever deleted through a mount.`,
	}
	show := outputFlag(cmd)
	purge := cmd.Flags().Bool("purge", false, "delete volumes, snapshots, settings, manifests and image archives too")
	loader := config.RegisterSome(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := daemon.NeedRoot(); err != nil {
			return err
		}
		installed, err := service.Installed()
		if err != nil {
			return err
		}
		settings, err := machineSettings(cmd, loader)
		if err != nil {
			return err
		}
		kept, err := install.Uninstall(cmd.Context(), installed, settings, *purge)
		if err != nil {
			return err
		}
		return show(map[string]any{"kept": kept}, func(w io.Writer) { printKept(w, kept) })
	}
	return cmd
}

func printKept(w io.Writer, kept []install.Kept) {
	if len(kept) == 0 {
		fmt.Fprintln(w, "Skerry is removed.")
		return
	}
	fmt.Fprintln(w, "Skerry is removed. These are kept:")
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, k := range kept {
		fmt.Fprintf(table, "  %s\t%s\n", k.Path, k.What)
	}
	_ = table.Flush() // there is nowhere left to report to
}
