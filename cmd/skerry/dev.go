package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"skerry/internal/dev"
	"skerry/internal/health"
)

func devCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a cluster for development, in namespaces of its own",
		Long: "Run a cluster for development, in namespaces of its own. It needs root.\n" +
			"Its files are under /var/lib/skerry-dev, or the folder that " + dev.RootVariable + " names.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(devUpCommand(), devStatusCommand(), devLoadCommand(), devDownCommand(), &cobra.Command{
		Use:    dev.ServeCommand,
		Hidden: true,
		RunE:   func(cmd *cobra.Command, args []string) error { return dev.Serve(cmd.Context(), args) },
	})
	return cmd
}

// withDevCluster calls f, and then clears the line of progress.
func withDevCluster[T any](f func(*dev.Cluster) (T, error)) (result T, err error) {
	cluster, err := dev.Named(dev.DefaultName, dev.ShowProgress)
	if err != nil {
		return result, err
	}
	defer dev.ShowProgress("")
	return f(cluster)
}

func devUpCommand() *cobra.Command {
	var opts dev.Options
	cmd := &cobra.Command{
		Use:     "up [--offline] [-- SERVER FLAGS]",
		Short:   "Start the dev cluster and wait until it is ready",
		Example: "  sudo skerry dev up\n  sudo skerry dev up --offline -- --debug",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return errors.New("dev up takes no arguments; flags for the server go after --")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&opts.Offline, "offline", false, "give the cluster no way out, and change nothing in this machine's network")
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		opts.ServerFlags = args
		status, err := withDevCluster(func(c *dev.Cluster) (dev.Status, error) { return c.Up(cmd.Context(), opts) })
		if err != nil {
			return err
		}
		return output(status, func(w io.Writer) {
			printDevStatus(w, status)
			fmt.Fprintf(w, "\nTo use it:\n  export KUBECONFIG='%s'\n", strings.ReplaceAll(status.Kubeconfig, "'", `'\''`))
		})
	}
	return cmd
}

func devStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the dev cluster; fail unless it is ready",
		Args:  cobra.NoArgs,
	}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := withDevCluster(func(c *dev.Cluster) (dev.Status, error) { return c.Status(cmd.Context()) })
		if err != nil {
			return err
		}
		if err := output(status, func(w io.Writer) { printDevStatus(w, status) }); err != nil {
			return err
		}
		return status.Err()
	}
	return cmd
}

func devLoadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "load ARCHIVE",
		Short:   "Import an image archive into the dev cluster",
		Example: "  docker save -o app.tar app:1 && sudo skerry dev load app.tar",
		Args:    cobra.ExactArgs(1),
	}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		images, err := withDevCluster(func(c *dev.Cluster) ([]string, error) { return c.Load(cmd.Context(), args[0]) })
		if err != nil {
			return err
		}
		return output(map[string][]string{"images": images}, func(w io.Writer) {
			fmt.Fprintln(w, "Loaded", strings.Join(images, ", "))
		})
	}
	return cmd
}

func devDownCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "down",
		Short: "Delete the dev cluster and all its data",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			existed, err := withDevCluster((*dev.Cluster).Down)
			switch {
			case err != nil:
				return err
			case existed:
				fmt.Fprintln(cmd.OutOrStdout(), "The dev cluster is removed.")
			default:
				fmt.Fprintln(cmd.OutOrStdout(), "There is no dev cluster.")
			}
			return nil
		},
	}
}

func printDevStatus(w io.Writer, s dev.Status) {
	row := func(label, text string) {
		if text != "" {
			fmt.Fprintf(w, "%-12s%s\n", label, text)
		}
	}
	state := s.State
	if s.Offline {
		state += ", offline"
	}
	row("Cluster", s.Name+" ("+state+")")
	row("API", s.API)
	row("Kubeconfig", s.Kubeconfig)
	for _, h := range s.Hosts {
		row("Host", fmt.Sprintf("%s at %s, log in %s", h.Name, h.Address, h.Log))
		for _, c := range h.Components {
			if c.State != health.OK {
				row("", strings.TrimSuffix(fmt.Sprintf("%s (%s): %s", c.Name, c.State, c.Cause), ": "))
				row("  Fix", c.Fix)
			}
		}
	}
	for _, warning := range s.Warnings {
		row("Warning", warning)
	}
}
