package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"skerry/embed/ctr"
	"skerry/embed/kubectl"
	"skerry/embed/payload"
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
	if os.Getenv("KUBECONFIG") == "" {
		f, err := os.Open(paths.Kubeconfig)
		home, _ := os.UserHomeDir()
		_, noOwn := os.Stat(filepath.Join(home, ".kube", "config"))
		switch {
		case err == nil:
			f.Close()
			setDefault("KUBECONFIG", paths.Kubeconfig)
		case errors.Is(err, fs.ErrPermission) && noOwn != nil:
			log.Warnf("Cannot read %s. Fix: use sudo, or start the server with --write-kubeconfig-group and --write-kubeconfig-mode 640", paths.Kubeconfig)
		}
	}
	kubectl.Main(args)
	return nil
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
