package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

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

func versionLine() string {
	v := version.Get()
	return fmt.Sprintf("skerry %s (%.8s, Kubernetes %s, containerd %s, %s, %s)", v.Version, v.Commit, v.Kubernetes, v.Containerd, v.Go, v.Platform)
}
