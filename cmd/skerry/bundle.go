package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"skerry/airgap/bundle"
	"skerry/internal/config"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/paths"
	"skerry/internal/progress"
	"skerry/internal/release"
	"skerry/internal/signing"
	"skerry/internal/version"
)

func bundleCommand() *cobra.Command {
	return group("bundle", "Carry binaries, manifests, charts and images in one signed file",
		bundleKeygenCommand(), bundleCreateCommand(), bundleInspectCommand(), bundleVerifyCommand(), bundleApplyCommand(), bundleListCommand(), bundleRemoveCommand())
}

func withDataDir(cmd *cobra.Command, run func(context.Context, paths.Data, []string) error) *cobra.Command {
	loader := config.RegisterSome(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := load(loader)
		if err != nil {
			return err
		}
		return run(cmd.Context(), s.DataDir, args)
	}
	return cmd
}

func bundleInspectCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "inspect FILE", Short: "List what a bundle says that it holds, without verifying it", Args: cobra.ExactArgs(1)}
	show := outputFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error { return describeBundle(args[0], show) }
	return cmd
}

func describeBundle(path string, show func(any, func(io.Writer)) error) error {
	b, err := bundle.Open(path)
	if err != nil {
		return err
	}
	defer b.Close()
	if err := show(b, func(w io.Writer) {
		fmt.Fprintf(w, "Bundle:         %s, %s\nSigner:         %s\nArchitectures:  %s\n", b.ID, progress.Size(b.Size), b.Signer, cmp.Or(strings.Join(b.Architectures, ", "), "any"))
		if b.Base != "" {
			fmt.Fprintf(w, "Delta on:       %s\n", b.Base)
		}
		fmt.Fprintln(w)
		printEntries(w, b.Entries)
	}); err != nil {
		return err
	}
	return b.CheckLength()
}

func printEntries(w io.Writer, entries depot.Catalog) {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "KIND\tNAME\tSIZE\tDIGEST")
	for _, e := range entries {
		var size int64
		for _, blob := range e.Blobs {
			size += blob.Size
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.19s\n", e.Kind, e.Name, progress.Size(size), e.Blobs[0].Digest)
	}
	_ = table.Flush() // there is nowhere left to report to
}

func bundleVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "verify FILE", Short: "Check a bundle's signature and every byte of it", Args: cobra.ExactArgs(1)}
	keyFile := cmd.Flags().String("key", "", "Public key to check with, in place of those that this machine trusts")
	show := outputFlag(cmd)
	return withDataDir(cmd, func(ctx context.Context, dir paths.Data, args []string) error {
		b, err := bundle.Open(args[0])
		if err != nil {
			return err
		}
		defer b.Close()
		var keys signing.Keys
		if !cmd.Flags().Changed("key") {
			keys = trustedKeys(ctx, dir)
		} else if keys, err = signing.LoadKeys(*keyFile); err != nil {
			return err
		}
		key, err := b.Verify(ctx, keys)
		if err != nil {
			return err
		}
		return show(map[string]string{"id": b.ID, "signer": key.ID(), "keySource": key.Source}, func(w io.Writer) {
			fmt.Fprintf(w, "Bundle %s is whole, and signed by key %s, from %s\n", b.ID, key.ID(), key.Source)
		})
	})
}

func bundleApplyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "apply FILE", Short: "Verify a bundle, and give its content to this machine and, on a server, to the cluster", Args: cobra.ExactArgs(1)}
	otherArch := cmd.Flags().Bool("other-arch", false, "Accept a bundle that is only for nodes of other architectures")
	show := outputFlag(cmd)
	return withDataDir(cmd, func(ctx context.Context, dir paths.Data, args []string) error {
		result, err := bundle.Apply(ctx, args[0], bundle.ApplyOptions{DataDir: dir, Keys: trustedKeys(ctx, dir), OtherArch: *otherArch})
		if err != nil {
			return err
		}
		return show(result, func(w io.Writer) {
			printEntries(w, result.Applied)
			fmt.Fprintf(w, "\nApplied bundle %s, signed by key %s; %s of it was new\n", result.ID, result.Signer, progress.Size(result.StoredBytes))
			if len(result.Skipped) > 0 {
				fmt.Fprintln(w, "This is an agent, so its charts and manifests were left out. Apply it on a server for those")
			}
			if len(result.Binaries) > 0 && release.Older(version.Get().Version, result.Binaries[0].Version) {
				fmt.Fprintf(w, "Skerry %s is held, and was not installed. `skerry upgrade` does that\n", result.Binaries[0].Version)
			}
		})
	})
}

func bundleListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List what bundles have brought to this machine", Args: cobra.NoArgs}
	show := outputFlag(cmd)
	return withDataDir(cmd, func(_ context.Context, dir paths.Data, _ []string) error {
		held, err := bundle.Held(dir)
		if err != nil {
			return err
		}
		return show(held, func(w io.Writer) { printEntries(w, held) })
	})
}

func bundleRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "remove KIND NAME...", Aliases: []string{"rm"}, Short: "Remove what `skerry bundle list` shows, and free its space", Args: cobra.MinimumNArgs(2)}
	show := outputFlag(cmd)
	return withDataDir(cmd, func(ctx context.Context, dir paths.Data, args []string) error {
		kind := depot.Kind(args[0])
		if !slices.Contains([]depot.Kind{depot.Binary, depot.Chart, depot.Image, depot.Manifest}, kind) {
			return health.Problemf("use binary, chart, image or manifest", "%q is not a kind of content", kind)
		}
		removed, err := bundle.Remove(ctx, dir, kind, args[1:])
		if err != nil {
			return err
		}
		return show(removed, func(w io.Writer) {
			for _, e := range removed {
				fmt.Fprintln(w, "Removed the", e.Kind, e.Name)
			}
		})
	})
}
