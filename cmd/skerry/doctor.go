package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry/agent"
	"skerry/internal/config"
	"skerry/internal/doctor"
	"skerry/internal/health"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run Skerry",
		Long: `Check that this machine can run Skerry, and say how to fix what is in the way.

It takes the flags, config file and variables of either role, changes
nothing, and exits with 1 if a check fails. Skerry may be running.`,
		Args: cobra.NoArgs,
	}
	report := outputFlag(cmd)
	file := cmd.Flags().String("report", "", "write status, logs and facts about this machine, without secrets, to `FILE`, a .tar.gz")

	serverFlags := pflag.NewFlagSet("server", pflag.ContinueOnError)
	loader := config.Register(serverFlags, config.RoleServer)
	serverFlags.VisitAll(func(flag *pflag.Flag) {
		if flag.Shorthand == "o" {
			flag.Shorthand = ""
		}
		flag.Hidden = true // the server's help lists them
		cmd.Flags().AddFlag(flag)
	})
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return loader.FlagError(err) })

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *file != "" {
			return writeReport(cmd, loader, *file)
		}
		settings, warnings, err := loader.Load(os.Getenv)
		var checks []doctor.Check
		for _, warning := range warnings {
			checks = append(checks, doctor.Check{Name: "settings", State: doctor.Warning, Detail: warning})
		}
		if err != nil {
			cause, fix := health.Explain(err)
			checks = append(checks, doctor.Check{Name: "settings", State: doctor.Failed, Detail: cause, Fix: fix})
		} else {
			checks = append(checks, doctor.Run(cmd.Context(), settings, roleOf(settings))...)
		}
		if err := report(checks, func(w io.Writer) { printChecks(w, checks) }); err != nil {
			return err
		}
		if slices.ContainsFunc(checks, func(c doctor.Check) bool { return c.State == doctor.Failed }) {
			return errSilent
		}
		return nil
	}
	return cmd
}

// roleOf tells an agent by its server, given or remembered, and then gives
// settings the cluster's own, if they are known.
func roleOf(settings *config.Settings) config.Role {
	cluster, joined := agent.Joined(settings.DataDir)
	if _, err := os.Stat(settings.DataDir.DB()); err == nil || settings.Join.Server == "" && !joined {
		return config.RoleServer
	}
	settings.Cluster = cluster
	return config.RoleAgent
}

func printChecks(w io.Writer, checks []doctor.Check) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, check := range checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", check.Name, check.State, check.Detail)
		if check.Fix != "" {
			fmt.Fprintf(table, "\t\tFix: %s\n", check.Fix)
		}
	}
	_ = table.Flush() // as for the writes above, there is nowhere left to report to
}
