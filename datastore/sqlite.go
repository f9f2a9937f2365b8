package datastore

import (
	"context"
	"errors"
	"os"

	"skerry/datastore/internal/lite"
	"skerry/internal/atomicfile"
	"skerry/internal/datadir"
	"skerry/internal/health"
)

// SQLite is a datastore in one file. It runs once.
type SQLite struct {
	dir    Dir
	socket string
	used   bool
	store  *lite.Store
}

// NewSQLite touches no file. used says that dir has held a cluster, so that an empty file is damaged.
func NewSQLite(dir Dir, socket string, used bool) SQLite {
	return SQLite{dir, socket, used, lite.New()}
}

// Access implements Store.
func (s SQLite) Access() Access {
	access := socketAccess(s.socket)
	access.local = s.store
	return access
}

// Run implements Store.
func (s SQLite) Run(ctx context.Context, report func(error)) error {
	lock, err := s.dir.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := s.checkIntact(ctx); err != nil {
		return err
	}
	if err := s.store.Open(s.dir.SQLiteFile(), s.reportFaults(report)); err != nil {
		return health.Problemf("check that its disk is writable and has space; if the file is damaged, stop Skerry and run `skerry snapshot restore FILE`",
			"cannot open %s: %w", s.dir.SQLiteFile(), err)
	}
	ctx, stop := context.WithCancel(ctx)
	closed := make(chan error)
	go func() { closed <- s.store.Run(ctx) }()
	if err = atomicfile.SyncDir(string(s.dir)); err == nil {
		err = serve(ctx, s.socket, s.store.Register, func() { report(nil) })
	}
	stop()
	return errors.Join(err, <-closed)
}

// lock waits for the control process of a killed Skerry, which may still be stopping.
func (d Dir) lock(ctx context.Context) (*os.File, error) {
	if err := atomicfile.MkdirAll(string(d), 0o700); err != nil {
		return nil, err
	}
	return datadir.AwaitLock(ctx, string(d))
}

// reportFaults turns a fault of the disk into a problem, for the client and for
// `skerry status`, where it stays until a write succeeds.
func (s SQLite) reportFaults(report func(error)) func(error) error {
	file, failing := s.dir.SQLiteFile(), false
	return func(err error) error {
		switch sqliteCode(err) {
		case sqliteFull:
			err = health.Problemf("free some space on the disk of "+file, "the datastore takes no writes: its disk is full")
		case sqliteReadOnly, sqliteIOError, sqliteCannotOpen:
			err = health.Problemf("make the disk of "+file+" writable; `dmesg` may tell why it is not", "the datastore takes no writes: its disk is read-only or failing: %w", err)
		case sqliteCorrupt, sqliteNotADB:
			err = health.Problemf("stop Skerry, and run `skerry snapshot restore FILE`", "%w: %s: %w", ErrDamaged, file, err)
		}
		if err != nil || failing {
			report(health.Warning(err))
		}
		failing = err != nil
		return err
	}
}
