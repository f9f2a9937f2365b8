package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry/agent"
	"skerry/cmd/skerry/internal/daemon"
	"skerry/internal/health"
	"skerry/server"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Show each component's health", Args: cobra.NoArgs,
		Long: "Show each component's health, with the cause and fix of what is wrong.\nThe exit code is 0 only if every component works.",
	}
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		report := daemon.Status(cmd.Context())
		if err := show(report, func(w io.Writer) {
			printComponents(w, report.Components)
			if report.Datastore != nil {
				printDatastore(w, report.Datastore)
			}
			if report.Connection != nil {
				printConnection(w, report.Connection)
			}
		}); err != nil || report.Healthy {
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

func printDatastore(w io.Writer, d *server.Datastore) {
	fmt.Fprintf(w, "\nStore   %s, used by %s\n", d.Kind, strings.Join(d.Servers, ", "))
	for _, m := range d.Members {
		role, state := "follower", "not reachable"
		if m.Leader {
			role = "leader"
		} else if m.Learner {
			role = "learner"
		}
		if m.Reachable {
			state = fmt.Sprintf("lag %d, %.1f MiB", m.Lag, float64(m.SizeBytes)/(1<<20))
		}
		fmt.Fprintf(w, "Member  %s at %s, %s, %s\n", cmp.Or(m.Name, "(joining)"), m.PeerURL, role, state)
	}
}

func printConnection(w io.Writer, c *agent.Connection) {
	state := "connected"
	if !c.Link.Connected {
		state = "not connected"
	} else if c.Link.Via != "" {
		state += " through " + c.Link.Via
	}
	fmt.Fprintf(w, "\nServer  %s, %s since %s\n", c.Link.Server, state, c.Link.Since.Format(time.DateTime))
	if c.Link.Cause != "" {
		fmt.Fprintf(w, "        %s\n", c.Link.Cause)
	}
	if !c.Cache.Saved.IsZero() {
		var holds []string
		for _, kind := range []string{"pods", "secrets", "configmaps", "tokens", "services", "nodes"} {
			holds = append(holds, fmt.Sprintf("%d %s", c.Cache.Objects[kind], kind))
		}
		fmt.Fprintf(w, "Cache   %s in %d KiB, saved %s\n", strings.Join(holds, ", "), (c.Cache.Bytes+1023)/1024, c.Cache.Saved.Format(time.DateTime))
	}
	for _, peer := range c.Peers {
		state := "alive"
		if !peer.Alive {
			state = "not heard from"
		}
		fmt.Fprintf(w, "Peer    %s at %s, %s since %s\n", peer.Name, peer.Address, state, peer.Since.Format(time.DateTime))
	}
}
