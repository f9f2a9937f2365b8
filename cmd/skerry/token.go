package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/token"
)

func tokenCommand() *cobra.Command {
	cmd := group("token", "Manage the tokens with which nodes join", tokenCreateCommand(), tokenListCommand(), tokenDeleteCommand(), tokenRotateCommand(), &cobra.Command{
		Use: "generate", Short: "Print a random bootstrap token, without creating it", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), token.NewBootstrap()) },
	})
	acceptDataDir(cmd)
	return cmd
}

func tokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create [TOKEN]", Short: "Create and print a bootstrap token that expires", Args: cobra.MaximumNArgs(1)}
	show := outputFlag(cmd)
	var t token.Bootstrap
	ttl := cmd.Flags().Duration("ttl", 24*time.Hour, "how long it joins agents; 0 for ever")
	cmd.Flags().StringVar(&t.Description, "description", "", "what it is for")
	cmd.Flags().StringSliceVar(&t.Usages, "usages", []string{"signing", "authentication"}, "what it may do; joining needs authentication")
	cmd.Flags().StringSliceVar(&t.Groups, "groups", nil, "groups to record with it")
	printJoin := cmd.Flags().Bool("print-join", false, "print a command that installs and joins a machine, with no internet")
	var entrance token.Entrance
	cmd.Flags().StringVarP(&entrance.URL, "server", "s", "", "with --print-join, the `url` at which that machine reaches a server; this one's by default")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *ttl < 0 {
			return health.Problemf("give a time such as 1h, or 0 for ever", "--ttl is negative")
		}
		if *ttl > 0 {
			t.Expires = new(time.Now().Add(*ttl))
		}
		if *printJoin {
			if err := findEntrance(cmd.Context(), &entrance, t); err != nil {
				return err
			}
		}
		t.Token = strings.Join(args, "")
		if err := askServer(cmd.Context(), http.MethodPost, token.BootstrapRoute, t, &t); err != nil {
			return err
		}
		if *printJoin {
			t.Join = entrance.JoinLine(t.Token)
		}
		return show(t, func(w io.Writer) { fmt.Fprintln(w, cmp.Or(t.Join, t.Token)) })
	}
	return cmd
}

func findEntrance(ctx context.Context, e *token.Entrance, t token.Bootstrap) error {
	if !slices.Contains(t.Usages, "authentication") {
		return health.Problemf("add it to --usages", "a token without the usage authentication joins nothing")
	}
	if e.URL != "" {
		address, err := config.ServerAddress(e.URL)
		if err != nil {
			return fmt.Errorf("--server: %w", err)
		}
		e.URL = "https://" + address
	}
	return askServer(ctx, http.MethodPost, token.EntranceRoute, *e, e)
}

func tokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the bootstrap tokens", Args: cobra.NoArgs}
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var list []token.Bootstrap
		if err := askServer(cmd.Context(), http.MethodGet, token.BootstrapRoute, nil, &list); err != nil {
			return err
		}
		return show(list, func(w io.Writer) {
			table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "ID\tEXPIRES\tUSAGES\tDESCRIPTION")
			for _, t := range list {
				expires := "never"
				if t.Expires != nil {
					expires = t.Expires.Format(time.RFC3339)
				}
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", t.ID, expires, strings.Join(t.Usages, ","), strings.Join(strings.Fields(t.Description), " "))
			}
			_ = table.Flush() // there is nowhere left to report to
		})
	}
	return cmd
}

func tokenDeleteCommand() *cobra.Command {
	return &cobra.Command{
		Use: "delete ID|TOKEN...", Short: "Delete bootstrap tokens; nodes that joined with them stay", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			for _, arg := range args {
				given, err := token.Parse(arg)
				id, _, _ := strings.Cut(given.Secret, ".")
				if err != nil || !given.IsBootstrap() && len(given.Secret) != 6 {
					return health.Problemf("see `skerry token list`; the server token is changed with `skerry token rotate`", "that is neither a bootstrap token nor its id")
				}
				if err := askServer(cmd.Context(), http.MethodDelete, token.BootstrapRoute, token.Bootstrap{ID: id}, new(token.Bootstrap)); err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "Deleted token %s\n", id)
			}
			return nil
		},
	}
}

func tokenRotateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rotate", Short: "Replace the server token, and print the new one; nodes that have joined stay", Args: cobra.NoArgs}
	var r token.Rotation
	cmd.Flags().StringVarP(&r.Old, "token", "t", "", "the current token, to be checked first")
	cmd.Flags().StringVar(&r.New, "new-token", "", "the new token; random by default")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := askServer(cmd.Context(), http.MethodPost, token.RotateRoute, r, &r); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), r.New)
		return nil
	}
	return cmd
}
