package main

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/spf13/cobra"

	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/paths"
)

// askServer is for what the control process answers at once.
func askServer(ctx context.Context, method, route string, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return awaitServer(ctx, method, route, request, reply)
}

func awaitServer(ctx context.Context, method, route string, request, reply any) error {
	err := localapi.Call(ctx, paths.ControlSocket, method, route, request, reply)
	if op := new(net.OpError); errors.As(err, &op) {
		return health.Problemf("run this with sudo on a running server", "cannot reach the server's control process: %w", op.Err)
	}
	return err
}

// acceptDataDir is for commands that find the running server whatever its data directory.
func acceptDataDir(cmd *cobra.Command) {
	cmd.PersistentFlags().StringP("data-dir", "d", "", "accepted for scripts written for k3s")
	cmd.PersistentFlags().Lookup("data-dir").Hidden = true
}

// group returns a command that only holds others, and fails on a name that is none of them.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}
