package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"skerry/agent"
	"skerry/embed/ctr"
	"skerry/embed/kubectl"
	"skerry/embed/payload"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/log"
	"skerry/internal/paths"
)

// tool is a bundled program, run as a subcommand or through a link of its name.
type tool struct {
	name, short string
	run         func(args []string) error
}

func tools() []tool {
	return []tool{
		{"kubectl", "Run kubectl", runKubectl},
		{"ctr", "Run containerd's ctr", runCtr},
		{"crictl", "Run crictl", runCrictl},
	}
}

func (t tool) command() *cobra.Command {
	return &cobra.Command{
		Use: t.name, Short: t.short, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error { return t.run(args) },
	}
}

// runKubectl uses this machine's cluster unless the user names another.
func runKubectl(args []string) error {
	named := slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--kubeconfig") })
	if !named && os.Getenv("KUBECONFIG") == "" {
		chosen := chooseKubeconfig()
		if chosen == paths.LocalKubeconfig && changesCluster(args) {
			return health.Problemf("run it on a server, or name one with --kubeconfig", "the local view is read-only: a change needs a server")
		}
		setDefault("KUBECONFIG", chosen)
	}
	kubectl.Main(args)
	return nil
}

// changesCluster spots the writes that the local view has no chance to refuse,
// because kubectl would first stumble over a missing schema or resource type.
func changesCluster(args []string) bool {
	if slices.ContainsFunc(args, func(arg string) bool {
		return slices.Contains([]string{"--dry-run=client", "--local", "--help", "-h"}, arg)
	}) {
		return false
	}
	for _, arg := range args {
		switch arg {
		case "get", "logs", "describe", "config", "help":
			return false
		case "annotate", "apply", "autoscale", "cordon", "create", "delete", "drain", "edit", "expose",
			"label", "patch", "replace", "rollout", "scale", "set", "taint", "uncordon":
			return true
		}
	}
	return false
}

// chooseKubeconfig returns nothing to leave the choice to kubectl.
func chooseKubeconfig() string {
	home, _ := os.UserHomeDir()
	_, noOwn := os.Stat(filepath.Join(home, ".kube", "config"))
	denied := unix.Access(paths.Kubeconfig, unix.R_OK)
	// A server that has only just started deserves kubectl's usual error, and a retry.
	const starting = 10 * time.Second

	var node agent.Connection
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	running := localapi.Get(ctx, paths.NodeSocket, agent.ConnectionRoute, &node) == nil
	offline := running && !node.Link.Connected
	switch {
	case offline && (denied != nil || time.Since(node.Link.Since) > starting):
		fmt.Fprintln(os.Stderr, "Warning: no server is in reach, so this is the local view: this node's pods, read-only")
		return paths.LocalKubeconfig
	case denied == nil:
		return paths.Kubeconfig
	case noOwn == nil:
	case running:
		fmt.Fprintln(os.Stderr, "Warning: an agent has no admin credentials, so this is the local view: this node's pods, read-only")
		return paths.LocalKubeconfig
	case errors.Is(denied, fs.ErrPermission):
		log.Warnf("Cannot read %s. Fix: use sudo, or start the server with --write-kubeconfig-group and --write-kubeconfig-mode 640", paths.Kubeconfig)
	}
	return ""
}

func runCtr(args []string) error {
	setDefault("CONTAINERD_ADDRESS", paths.ContainerdSocket)
	setDefault("CONTAINERD_NAMESPACE", "k8s.io")
	setDefault("CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS", "true") // they are about Skerry's choices, not the user's
	return ctr.Main(context.Background(), args)
}

func runCrictl(args []string) error {
	if os.Getenv("CRI_CONFIG_FILE") == "" {
		setDefault("CONTAINER_RUNTIME_ENDPOINT", "unix://"+paths.ContainerdSocket)
		setDefault("CRI_CONFIG_FILE", os.DevNull) // or it warns that it has none
	}
	return payload.Exec(payload.Crictl, args)
}

func setDefault(variable, value string) {
	if os.Getenv(variable) == "" {
		_ = os.Setenv(variable, value) // fails only on a bad name
	}
}
