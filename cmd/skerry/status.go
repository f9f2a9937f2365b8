package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/health"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show each component's health", Args: cobra.NoArgs,
		Long: "Show each component's health, with the cause and fix of what is wrong.\nThe exit code is 0 only if every component works.",
	}
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report := daemon.Status(cmd.Context())
		if err := show(report, func(w io.Writer) { printComponents(w, report.Components) }); err != nil || report.Healthy {
			return err
		}
		return errSilent
	}
	return cmd
}

func printComponents(w io.Writer, components []health.Status) {
	const indent = "\n                               "
	for _, c := range components {
		detail := c.Cause
		if c.Fix != "" {
			detail += "\nFix: " + c.Fix
		}
		line := fmt.Sprintf("%-20s %-9s %s", c.Name, c.State, strings.ReplaceAll(detail, "\n", indent))
		fmt.Fprintln(w, strings.TrimSpace(line))
	}
}
