package main

import "github.com/spf13/cobra"

func bundleCommand() *cobra.Command {
	return group("bundle", "Carry binaries, manifests, charts and images in one signed file")
}
