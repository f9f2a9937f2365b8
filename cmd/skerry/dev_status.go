package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"skerry/internal/dev"
	"skerry/internal/health"
)

func devStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the cluster and its nodes; fail unless it is ready", Args: cobra.NoArgs}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := withDevCluster(cmd, func(c *dev.Cluster) (dev.Status, error) { return c.Status(cmd.Context()) })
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

func devListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the dev clusters", Args: cobra.NoArgs}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, err := withDevCluster(cmd, func(c *dev.Cluster) ([]dev.Status, error) { return c.List(cmd.Context()), nil })
		if err != nil {
			return err
		}
		return output(list, func(w io.Writer) {
			const row = "%-20s %-19s %-6v %s\n"
			fmt.Fprintf(w, row, "NAME", "STATE", "NODES", "API")
			for _, s := range list {
				fmt.Fprintf(w, row, s.Name, devState(s), len(s.Nodes), cmp.Or(s.API, "-"))
			}
		})
	}
	return cmd
}

func devState(s dev.Status) string {
	if s.Offline {
		return s.State + ", offline"
	}
	return s.State
}

func printDevStatus(w io.Writer, s dev.Status) {
	row := func(label, text string) {
		if text != "" {
			fmt.Fprintf(w, "%-12s%s\n", label, text)
		}
	}
	row("Cluster", s.Name+" ("+devState(s)+")")
	row("API", s.API)
	row("Kubeconfig", s.Kubeconfig)
	for _, node := range s.Nodes {
		state := node.State
		if node.Cut {
			state += ", cut"
		}
		row("Node", fmt.Sprintf("%s (%s) at %s, log in %s", node.Name, state, node.Address, node.Log))
		for _, c := range node.Components {
			if c.State != health.OK {
				row("", strings.TrimSuffix(fmt.Sprintf("%s (%s): %s", c.Name, c.State, c.Cause), ": "))
				row("  Fix", c.Fix)
			}
		}
	}
	for _, port := range s.Ports {
		row("Port", fmt.Sprintf("%s/%s leads to port %d of %s", port.Listen, port.Protocol, port.NodePort, port.Node))
	}
	for _, warning := range s.Warnings {
		row("Warning", warning)
	}
}
