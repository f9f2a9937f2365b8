package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry/internal/version"
)

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	show := outputFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		return show(version.Get(), func(w io.Writer) { fmt.Fprintln(w, versionLine()) })
	}
	return cmd
}

// addVersionFlag has every command answer --version. Kubernetes declares a global flag
// of that name, which cobra gives to every command but can read only as a boolean.
func addVersionFlag(root *cobra.Command) {
	var own pflag.FlagSet
	own.Bool("version", false, "Print the version")
	*pflag.Lookup("version") = *own.Lookup("version")
	root.SetVersionTemplate("{{.Version}}\n")
	setVersion(root, versionLine())
}

func setVersion(cmd *cobra.Command, line string) {
	cmd.Version = line
	for _, child := range cmd.Commands() {
		setVersion(child, line)
	}
}

func versionLine() string {
	v := version.Get()
	return fmt.Sprintf("skerry %s (%.8s, Kubernetes %s, containerd %s, %s, %s)", v.Version, v.Commit, v.Kubernetes, v.Containerd, v.Go, v.Platform)
}
