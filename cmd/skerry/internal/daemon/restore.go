package daemon

import (
	"context"
	"fmt"

	"skerry/datastore/snapshot"
	"skerry/embed/upstream"
	"skerry/internal/config"
	"skerry/internal/log"
	"skerry/server"
)

// Restore replaces a stopped server's datastore with the snapshot that has a path or name.
func Restore(ctx context.Context, s *config.Settings, name string) error {
	if err := prepareRepair(s); err != nil {
		return err
	}
	file, err := snapshot.Find(ctx, s.Snapshots, name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := server.Restore(ctx, server.Options{Settings: s}, file); err != nil {
		return fmt.Errorf("cannot restore %s: %w", name, err)
	}
	return nil
}

func prepareRepair(s *config.Settings) error {
	log.SetDebug(s.Debug)
	if err := upstream.CaptureLogs(s.Verbosity, func(err error) { panic(err) }); err != nil {
		return err
	}
	return NeedRoot()
}
