package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/cmd/skerry/internal/install"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/paths"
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
		// They say where the data is: as named here, else as Skerry last ran, else as it would run.
		var settings *config.Settings
		named := cmd.Flags().Changed("data-dir") || cmd.Flags().Changed("config")
		switch last, neverRan := os.ReadFile(paths.RunSettings); {
		case !named && neverRan == nil:
			err = json.Unmarshal(last, &settings)
		case !named && installed.Name != "":
			settings, _, err = installed.Load()
		default:
			settings, _, err = loader.Load(os.Getenv)
		}
		if err != nil {
			return health.Problemf("mend the settings, or give --config=/dev/null and --data-dir", "cannot tell where the data is: %v", err)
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
