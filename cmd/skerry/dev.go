package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"skerry/internal/dev"
	"skerry/internal/health"
	"skerry/internal/progress"
)

func devCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run clusters for development, in namespaces of their own",
		Long: "Run clusters for development, in namespaces of their own. It needs root.\n" +
			"Their files are under /var/lib/skerry-dev, or the folder that " + dev.RootVariable + " names.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().String("name", dev.DefaultName, "name of the cluster")
	cmd.AddCommand(
		devUpCommand(), devStatusCommand(), devListCommand(), devLoadCommand(), devKubeconfigCommand(), devExecCommand(),
		devFaultCommand("cut", "Drop all traffic to and from a node", "is cut off",
			func(_ *cobra.Command, c *dev.Cluster, node string) error { return c.SetCut(node, true) }),
		devFaultCommand("heal", "Let a node's traffic pass again", "is connected",
			func(_ *cobra.Command, c *dev.Cluster, node string) error { return c.SetCut(node, false) }),
		devFaultCommand("reboot", "Kill a node without warning, and start it again", "has rebooted",
			func(cmd *cobra.Command, c *dev.Cluster, node string) error { return c.Reboot(cmd.Context(), node) }),
		devStopCommand(), devDownCommand(),
		&cobra.Command{
			Use:    dev.ServeCommand,
			Hidden: true,
			RunE:   func(cmd *cobra.Command, args []string) error { return dev.Serve(cmd.Context(), args) },
		})
	return cmd
}

func devName(cmd *cobra.Command) string { return cmd.Flag("name").Value.String() }

// withDevCluster calls f with the cluster that --name names, and then clears
// the line of progress.
func withDevCluster[T any](cmd *cobra.Command, f func(*dev.Cluster) (T, error)) (result T, err error) {
	cluster, err := dev.Named(devName(cmd), progress.Show)
	if err != nil {
		return result, err
	}
	defer progress.Show("")
	return f(cluster)
}

// devReport prints the sentence with which f describes what it did.
func devReport(cmd *cobra.Command, f func(*dev.Cluster) (string, error)) error {
	sentence, err := withDevCluster(cmd, f)
	if err == nil {
		fmt.Fprintln(cmd.OutOrStdout(), sentence)
	}
	return err
}

func oneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return health.Problemf("run "+cmd.UseLine(), "dev %s takes one %s", cmd.Name(), what)
		}
		return nil
	}
}

func devLoadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "load ARCHIVE",
		Short:   "Import an image archive into every node, present and future",
		Example: "  docker save -o app.tar app:1 && sudo skerry dev load app.tar",
		Args:    oneArgument("image archive"),
	}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		images, err := withDevCluster(cmd, func(c *dev.Cluster) ([]string, error) { return c.Load(cmd.Context(), args[0]) })
		if err != nil {
			return err
		}
		return output(map[string][]string{"images": images}, func(w io.Writer) {
			fmt.Fprintln(w, "Loaded", strings.Join(images, ", "))
		})
	}
	return cmd
}

func devKubeconfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print the admin's kubeconfig, or merge it into yours",
		Example: "  sudo skerry dev kubeconfig --merge\n  sudo KUBECONFIG=\"$KUBECONFIG\" skerry dev kubeconfig --merge",
		Args:    cobra.NoArgs,
	}
	merge := cmd.Flags().Bool("merge", false, "add the context skerry-NAME to KUBECONFIG or ~/.kube/config, and switch to it")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return devReport(cmd, func(c *dev.Cluster) (string, error) {
			if *merge {
				path, context, err := c.Merge()
				return fmt.Sprintf("The current context in %s is now %s.", path, context), err
			}
			text, err := c.Kubeconfig()
			return strings.TrimSpace(string(text)), err
		})
	}
	return cmd
}

func devExecCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "exec NODE [-- COMMAND]",
		Short:   "Run a command or a shell in a node",
		Example: "  sudo skerry dev exec agent-1 -- skerry status",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
				return health.Problemf("run skerry dev exec NODE -- COMMAND", "dev exec needs a node, such as server")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			code, err := withDevCluster(cmd, func(c *dev.Cluster) (int, error) { return c.Exec(args[0], args[1:]) })
			if code != 0 {
				os.Exit(code)
			}
			return err
		},
	}
}

func devFaultCommand(name, short, outcome string, do func(*cobra.Command, *dev.Cluster, string) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " NODE", Short: short, Args: oneArgument("node, such as server or agent-1"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return devReport(cmd, func(c *dev.Cluster) (string, error) {
				return fmt.Sprintf("Node %s %s.", args[0], outcome), do(cmd, c, args[0])
			})
		},
	}
}

func devStopCommand() *cobra.Command {
	return &cobra.Command{
		Use: "stop", Short: "Switch the cluster off, and keep its data and settings", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return devReport(cmd, func(c *dev.Cluster) (string, error) {
				return fmt.Sprintf("The dev cluster %s is stopped.", devName(cmd)), c.Stop()
			})
		},
	}
}

func devDownCommand() *cobra.Command {
	return &cobra.Command{
		Use: "down", Short: "Delete the cluster and all its data", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return devReport(cmd, func(c *dev.Cluster) (string, error) {
				existed, err := c.Down()
				if !existed {
					return fmt.Sprintf("There is no dev cluster named %s.", devName(cmd)), err
				}
				return fmt.Sprintf("The dev cluster %s is removed.", devName(cmd)), err
			})
		},
	}
}
