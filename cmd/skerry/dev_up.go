package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"skerry/internal/dev"
	"skerry/internal/health"
)

func devUpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up [flags] [-- SERVER FLAGS]",
		Short: "Start or change the cluster, and wait until it is ready",
		Long: "Start or change the cluster, and wait until it is ready. What is not given stays as it was.\n" +
			"To clear a list, give --publish=, --agent-arg= or a bare --.",
		Example: "  sudo skerry dev up --agents 2 --publish 8080:30080\n  sudo skerry dev up --name lab --offline -- --debug",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return health.Problemf("name a cluster with --name, and put flags for the server after --", "dev up takes no arguments")
			}
			return nil
		},
	}
	given := devOptionFlags(cmd)
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		edit, err := given(args)
		if err != nil {
			return err
		}
		status, err := withDevCluster(cmd, func(c *dev.Cluster) (dev.Status, error) { return c.Up(cmd.Context(), edit) })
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

// devOptionFlags adds up's flags, and returns the function that turns those that
// were given into an edit of the cluster's options.
func devOptionFlags(cmd *cobra.Command) func(serverFlags []string) (func(*dev.Options), error) {
	flags := cmd.Flags()
	offline := flags.Bool("offline", false, "give the cluster no way out; --offline=false gives it back")
	agents := flags.Int("agents", 0, "number of nodes besides the server")
	agentFlags := flags.StringArray("agent-arg", nil, "`flag` for every agent, as in --agent-arg=--node-label=site=shop; repeat for more")
	published := flags.StringSliceP("publish", "p", nil, "lead a `port` of this machine to a node: "+dev.PortSyntax+"; repeat for more")

	return func(serverFlags []string) (func(*dev.Options), error) {
		var ports []dev.Port
		for _, text := range *published {
			port, err := dev.ParsePort(text)
			if err != nil {
				return nil, err
			}
			ports = append(ports, port)
		}
		return func(o *dev.Options) {
			if flags.Changed("offline") {
				o.Offline = *offline
			}
			if flags.Changed("agents") {
				o.Agents = *agents
			}
			if flags.Changed("agent-arg") {
				o.AgentFlags = slices.DeleteFunc(*agentFlags, func(flag string) bool { return flag == "" })
			}
			if flags.Changed("publish") {
				o.Ports = ports
			}
			if cmd.ArgsLenAtDash() == 0 {
				o.ServerFlags = serverFlags
			}
		}, nil
	}
}
