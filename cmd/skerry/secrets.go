package main

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"skerry/internal/admin"
	"skerry/internal/health"
	"skerry/internal/supervise"
)

func secretsEncryptCommand() *cobra.Command {
	cmd := group("secrets-encrypt", "Manage the key that encrypts Secrets", encryptionStatusCommand(), rotateKeysCommand())
	acceptDataDir(cmd)
	for fix, names := range map[string][]string{
		"run `skerry secrets-encrypt rotate-keys`, which does every step": {"prepare", "rotate", "reencrypt"},
		"start every server with --secrets-encryption=true or false":      {"enable", "disable"},
	} {
		for _, name := range names {
			cmd.AddCommand(&cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
				return health.Problemf(fix, "Skerry does not have k3s's `secrets-encrypt %s`", name)
			}})
		}
	}
	return cmd
}

func encryptionStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the key in use, and how far a rotation is", Args: cobra.NoArgs}
	show := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var status admin.Encryption
		if err := askServer(cmd.Context(), http.MethodGet, admin.EncryptionRoute, nil, &status); err != nil {
			return err
		}
		return show(status, func(w io.Writer) { printEncryption(w, status) })
	}
	return cmd
}

func printEncryption(w io.Writer, status admin.Encryption) {
	if status.Enabled {
		fmt.Fprintf(w, "Encryption  enabled, with %s\nActive key  %s\n", status.Provider, status.ActiveKey)
	} else {
		fmt.Fprintln(w, "Encryption  disabled")
	}
	fmt.Fprintf(w, "Rotation    %s\n", status.Stage)
	for _, s := range status.Servers {
		fmt.Fprintf(w, "Server      %s %s\n", s.Name, map[bool]string{true: "has the current keys", false: "is behind"}[s.Current])
	}
}

func rotateKeysCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rotate-keys", Short: "Encrypt every Secret with a new key, on all servers", Args: cobra.NoArgs,
		Long: "Encrypt every Secret with a new key, on all servers, while they run.\nThe servers see it through even if this command or any of them is stopped.",
	}
	show := outputFlag(cmd)
	patience := cmd.Flags().Duration("timeout", 10*time.Minute, "how long to wait for the end; 0 only begins it")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var status admin.Encryption
		if err := awaitServer(cmd.Context(), http.MethodPost, admin.EncryptionRoute, nil, &status); err != nil {
			return err
		}
		behind := func(s admin.EncryptionServer) bool { return !s.Current }
		told := ""
		for deadline := time.Now().Add(*patience); *patience > 0 && (status.Stage != admin.RotationDone || slices.ContainsFunc(status.Servers, behind)); {
			if status.Stage != told && status.Stage != admin.RotationDone {
				told = status.Stage
				fmt.Fprintf(cmd.ErrOrStderr(), "Rotation: %s\n", told)
			}
			if time.Now().After(deadline) || !supervise.Sleep(cmd.Context(), 200*time.Millisecond) {
				printEncryption(cmd.ErrOrStderr(), status)
				return health.Problemf("see `skerry status` for what it waits for; it goes on by itself", "the rotation has not ended yet")
			}
			_ = askServer(cmd.Context(), http.MethodGet, admin.EncryptionRoute, nil, &status) // the server may be restarting
		}
		return show(status, func(w io.Writer) { printEncryption(w, status) })
	}
	return cmd
}
