package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"skerry/internal/admin"
	"skerry/internal/certs"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/paths"
	"skerry/internal/supervise"
)

func certificateCommand() *cobra.Command {
	return group("certificate", "Check and replace certificates", certificateCheckCommand(), certificateRotateCommand(), rotateCACommand())
}

// services maps k3s's names to the files that they stand for.
func services(dir paths.Data) map[string][]certs.Pair {
	server := func(names ...string) (pairs []certs.Pair) {
		for _, name := range names {
			pairs = append(pairs, certs.Pair(filepath.Join(dir.ServerTLS(), name)))
		}
		return pairs
	}
	node := []certs.Pair{certs.Pair(filepath.Join(dir.AgentTLS(), "client"))} // the serving certificate comes with it
	return map[string][]certs.Pair{
		"admin": server("client-admin"), "api-server": server("serving-kube-apiserver", "client-kube-apiserver"),
		"auth-proxy": server("client-auth-proxy"), "etcd": server("serving-etcd", "client-etcd"),
		"controller-manager": server("client-controller", "serving-loopback"), "scheduler": server("client-scheduler", "serving-loopback"),
		"supervisor": server("client-skerry"), "kubelet": node, "kube-proxy": node,
	}
}

func noCertificates(dir paths.Data) error {
	return health.Problemf("run it with sudo, or correct --data-dir", "found no such certificates in %s", dir)
}

func certificateCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check", Short: "Show when this machine's certificates expire", Args: cobra.NoArgs,
		Long: "Show when this machine's certificates expire.\nThe exit code is 0 only if none is expired or damaged.",
	}
	show, loader := outputFlag(cmd), config.RegisterSome(cmd.Flags())
	cmd.RunE = func(*cobra.Command, []string) error {
		s, err := load(loader)
		if err != nil {
			return err
		}
		all := append(certs.Survey(s.DataDir.ServerTLS(), time.Now()), certs.Survey(s.DataDir.AgentTLS(), time.Now())...)
		if len(all) == 0 {
			return noCertificates(s.DataDir)
		}
		if err := show(all, func(w io.Writer) {
			table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "FILE\tSUBJECT\tEXPIRES\tSTATE")
			for _, c := range all {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", strings.TrimPrefix(c.File, string(s.DataDir)+"/"), c.Subject, c.Expires.Format(time.DateOnly), c.State)
			}
			_ = table.Flush() // there is nowhere left to report to
		}); err != nil || !slices.ContainsFunc(all, func(c certs.Stored) bool { return c.State == certs.Expired || c.State == certs.Damaged }) {
			return err
		}
		return health.Problemf("start Skerry, which renews them, and check the clock and `skerry status`", "some certificates cannot be used")
	}
	return cmd
}

func certificateRotateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rotate", Short: "Replace this machine's certificates, with no restart", Args: cobra.NoArgs}
	loader, names := config.RegisterSome(cmd.Flags()), slices.Sorted(maps.Keys(services("")))
	chosen := cmd.Flags().StringSliceP("service", "s", nil, "only those of: "+strings.Join(names, ", "))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := load(loader)
		if err != nil {
			return err
		}
		if len(*chosen) == 0 {
			*chosen = names
		}
		var pairs []certs.Pair
		for _, name := range *chosen {
			if !slices.Contains(names, name) {
				return health.Problemf("use one of "+strings.Join(names, ", "), "there is no service %q", name)
			}
			pairs = append(pairs, services(s.DataDir)[name]...)
		}
		if pairs = slices.DeleteFunc(pairs, func(p certs.Pair) bool { _, err := os.Stat(p.Cert()); return err != nil }); len(pairs) == 0 {
			return noCertificates(s.DataDir)
		}
		for _, pair := range pairs {
			if err := pair.RequestRotation(); err != nil {
				return err
			}
		}
		if awaitRotation(cmd.Context(), pairs) {
			fmt.Fprintln(cmd.OutOrStdout(), "Replaced the certificates")
		} else {
			fmt.Fprintln(cmd.OutOrStdout(), "The certificates will be replaced once Skerry runs and reaches a server")
		}
		return nil
	}
	return cmd
}

func awaitRotation(ctx context.Context, pairs []certs.Pair) (done bool) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	running := false
	for _, socket := range []string{paths.ControlSocket, paths.NodeSocket} {
		running = localapi.Call(ctx, socket, http.MethodPost, certs.RenewRoute, nil, new(struct{})) == nil || running
	}
	for slices.ContainsFunc(pairs, certs.Pair.RotationRequested) {
		if !running || !supervise.Sleep(ctx, 50*time.Millisecond) {
			return false
		}
	}
	return true
}

func rotateCACommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rotate-ca", Short: "Replace the cluster's CAs", Args: cobra.NoArgs,
		Long: "Replace the cluster's CAs, on all servers and agents. Pods keep running.\nWhat the old CAs signed works until you run this again with --finish.",
	}
	acceptDataDir(cmd)
	var wanted admin.CARotation
	cmd.Flags().StringVar(&wanted.Path, "path", "", "folder of your own CAs; by default all are made anew")
	cmd.Flags().BoolVar(&wanted.Finish, "finish", false, "stop trusting the CAs that were replaced")
	cmd.Flags().BoolVar(&wanted.Force, "force", false, "go on although a server is behind, or clients would be locked out")
	cmd.MarkFlagsMutuallyExclusive("path", "finish")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if wanted.Path != "" {
			if wanted.Path, err = filepath.Abs(wanted.Path); err != nil {
				return err
			}
		}
		if err := askServer(cmd.Context(), http.MethodPost, admin.RotateCARoute, wanted, &wanted); err != nil {
			return err
		}
		next := "Copy " + paths.Kubeconfig + " again wherever you use it, then run `skerry certificate rotate-ca --finish`"
		if wanted.Finish {
			next = "The replaced CAs are no longer trusted"
		}
		fmt.Fprintf(cmd.OutOrStdout(), "The servers are restarting their control processes, and the nodes will follow.\n%s.\n", next)
		return nil
	}
	return cmd
}
