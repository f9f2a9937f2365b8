package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry/cmd/skerry/internal/daemon"
	"skerry/datastore/snapshot"
	"skerry/internal/config"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/server"
)

func snapshotCommand() *cobra.Command {
	cmd := group("snapshot", "Save and restore the datastore",
		snapshotSaveCommand(), snapshotListCommand(), snapshotDeleteCommand(), snapshotPruneCommand(), snapshotVerifyCommand(), snapshotRestoreCommand())
	cmd.Aliases = []string{"etcd-snapshot"}
	return cmd
}

// withSettings gives a snapshot command the server's settings, and flags that change them.
func withSettings(cmd *cobra.Command, run func(context.Context, *config.Settings, []string) error, more ...string) *cobra.Command {
	cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName { // k3s's short names
		switch {
		case name == "dir":
			name = "etcd-snapshot-dir"
		case strings.HasPrefix(name, "s3"), strings.HasPrefix(name, "snapshot-"):
			name = "etcd-" + name
		}
		return pflag.NormalizedName(name)
	})
	loader := config.RegisterSome(cmd.Flags(), append(more, "debug", "node-name", "etcd-s3", "etcd-s3-",
		"etcd-snapshot-dir", "etcd-snapshot-retention", "etcd-snapshot-compress")...)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := load(loader)
		if err != nil {
			return err
		}
		if name := cmd.Flags().Lookup("name"); name != nil {
			if s.Snapshots.Name, err = config.ParseSnapshotName(name.Value.String()); err != nil {
				return fmt.Errorf("--name: %w", err)
			}
		}
		return run(cmd.Context(), s, args)
	}
	return cmd
}

func nameFlag(cmd *cobra.Command) {
	cmd.Flags().String("name", "on-demand", "Start of the snapshots' file names")
}

func shelves(ctx context.Context, s *config.Settings) ([]snapshot.Shelf, error) {
	all := []snapshot.Shelf{snapshot.Folder(s.Snapshots.Dir)}
	bucket, err := snapshot.OpenBucket(ctx, s.Snapshots.S3)
	if bucket != nil {
		all = append(all, bucket)
	}
	return all, err
}

func snapshotSaveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "save", Short: "Take a snapshot of the running server, and print its path", Args: cobra.NoArgs}
	nameFlag(cmd)
	show := outputFlag(cmd)
	return withSettings(cmd, func(ctx context.Context, s *config.Settings, _ []string) error {
		var saved snapshot.Saved
		if err := awaitServer(ctx, http.MethodPost, snapshot.SaveRoute, s.Snapshots, &saved); err != nil {
			return err
		}
		if saved.AwaitsUpload {
			log.Warnf("The server will upload it once it can: %s", saved.UploadError)
		} else if saved.UploadError != "" {
			log.Errorf("It was saved, but not uploaded: %s", saved.UploadError)
		}
		if err := show(saved, func(w io.Writer) {
			if saved.Uploaded != "" {
				fmt.Fprintln(w, saved.Uploaded)
			}
			fmt.Fprintln(w, saved.Location)
		}); err != nil || saved.UploadError == "" || saved.AwaitsUpload {
			return err
		}
		return errSilent
	})
}

func snapshotListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls", "l"}, Short: "List the snapshots here and in S3", Args: cobra.NoArgs}
	show := outputFlag(cmd)
	return withSettings(cmd, func(ctx context.Context, s *config.Settings, _ []string) error {
		all, failed := shelves(ctx, s)
		list := []snapshot.Info{}
		for _, shelf := range all {
			held, err := shelf.List(ctx)
			list, failed = append(list, held...), errors.Join(failed, err)
		}
		return errors.Join(failed, show(list, func(w io.Writer) {
			table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "NAME\tLOCATION\tSIZE\tCREATED")
			for _, info := range list {
				note := map[bool]string{true: " (awaits upload)"}[info.AwaitsUpload]
				fmt.Fprintf(table, "%s\t%s\t%d\t%s%s\n", info.Name, info.Location, info.SizeBytes, info.Created.Format(time.RFC3339), note)
			}
			_ = table.Flush() // there is nowhere left to report to
		}))
	})
}

func snapshotDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME...", Short: "Delete snapshots, here and in S3", Args: cobra.MinimumNArgs(1)}
	return withSettings(cmd, func(ctx context.Context, s *config.Settings, names []string) error {
		if !slices.ContainsFunc(names, func(name string) bool { return !filepath.IsAbs(name) }) {
			s.Snapshots.S3.Enabled = false // paths need no link
		}
		all, err := shelves(ctx, s)
		if err != nil {
			return err
		}
		missing := slices.Clone(names)
		for _, shelf := range all {
			held, err := shelf.List(ctx)
			if err != nil {
				return err
			}
			for _, info := range held {
				meant := func(name string) bool { return name == info.Name || name == info.Location }
				if !slices.ContainsFunc(names, meant) {
					continue
				}
				if err := shelf.Remove(ctx, info.Name); err != nil {
					return err
				}
				missing = slices.DeleteFunc(missing, meant)
				fmt.Fprintln(cmd.OutOrStdout(), "Deleted", info.Location)
			}
		}
		if len(missing) > 0 {
			return health.Problemf("see `skerry snapshot list`", "there is no snapshot %s", strings.Join(missing, " or "))
		}
		return nil
	})
}

func snapshotPruneCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "prune", Short: "Delete all but the newest of this server's snapshots with one name", Args: cobra.NoArgs}
	nameFlag(cmd)
	return withSettings(cmd, func(ctx context.Context, s *config.Settings, _ []string) error {
		all, failed := shelves(ctx, s)
		for _, shelf := range all {
			keep := s.Snapshots.Retention
			if bucket, ok := shelf.(*snapshot.Bucket); ok {
				keep = cmp.Or(bucket.Retention, keep)
			}
			removed, err := snapshot.Prune(ctx, shelf, snapshot.Series(s.Snapshots.Name, s.Node.Name), keep)
			for _, info := range removed {
				fmt.Fprintln(cmd.OutOrStdout(), "Deleted", info.Location)
			}
			failed = errors.Join(failed, err)
		}
		return failed
	})
}

func snapshotVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "verify FILE|NAME", Short: "Check that a snapshot is whole, and that the token opens it", Args: cobra.ExactArgs(1)}
	show := outputFlag(cmd)
	return withSettings(cmd, func(ctx context.Context, s *config.Settings, args []string) error {
		file, err := snapshot.Find(ctx, s.Snapshots, args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		v, err := server.Verify(server.Options{Settings: s}, file)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		return show(v, func(w io.Writer) {
			fmt.Fprintf(w, "The snapshot is whole: %d records, taken by %s on %s\n", v.Records, v.Node, v.Created.Format(time.RFC3339))
			if v.Unlocked {
				fmt.Fprintln(w, "Its keys open")
			} else {
				fmt.Fprintln(w, "Its keys were not checked; give --token for that")
			}
		})
	}, "token", "token-file")
}

func snapshotRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore FILE|NAME", Short: "Replace a stopped server's datastore with a snapshot, and keep the old data", Args: cobra.ExactArgs(1)}
	return withSettings(cmd, func(ctx context.Context, s *config.Settings, args []string) error {
		return daemon.Restore(ctx, s, args[0])
	}, "token", "token-file", "cluster-init")
}
