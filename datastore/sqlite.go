package datastore

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/logstructured"
	"github.com/k3s-io/kine/pkg/logstructured/sqllog"
	"github.com/k3s-io/kine/pkg/server"

	"skerry/internal/atomicfile"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/supervise"
)

// With kine's default of synchronous=NORMAL, a power cut loses acknowledged
// writes. Its VACUUM at each start rewrites the whole file. unix-excl keeps
// the WAL's index in memory: a mapped file crashes even readers once its disk takes no writes.
const sqliteOptions = "_busy_timeout=30000&_journal_mode=WAL&_synchronous=FULL&_txlock=immediate" +
	"&_pragma=journal_size_limit(8388608)&_kine_disable_startup_vacuum&vfs=unix-excl"

// SQLite is a datastore in one file.
type SQLite struct {
	Dir    Dir
	Socket string
	// Used says that the file has held a cluster, so that an empty one is damaged.
	Used bool
}

// Access implements Store.
func (s SQLite) Access() Access { return socketAccess(s.Socket) }

// Run implements Store.
func (s SQLite) Run(ctx context.Context, report func(error)) error {
	lock, err := s.Dir.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := s.checkIntact(ctx); err != nil {
		return err
	}
	return serveKine(ctx, s.Socket, func(ctx context.Context, wg *sync.WaitGroup) (server.Backend, error) {
		backend, err := s.open(ctx, wg, report)
		if err != nil {
			return nil, health.Problemf("check that its disk is writable and has space; if the file is damaged, stop Skerry and run `skerry snapshot restore FILE`",
				"cannot open %s: %w", s.Dir.SQLiteFile(), err)
		}
		return oneWriter{backend, newTurn()}, nil
	}, func() { report(nil) })
}

// lock waits for the control process of a killed Skerry, which may still be stopping.
func (d Dir) lock(ctx context.Context) (*os.File, error) {
	if err := atomicfile.MkdirAll(string(d), 0o700); err != nil {
		return nil, err
	}
	return datadir.AwaitLock(ctx, string(d))
}

func (s SQLite) open(ctx context.Context, wg *sync.WaitGroup, report func(error)) (server.Backend, error) {
	// This fails at once where kine would try in silence for five minutes.
	if err := s.Dir.useSQLite(func(db *sql.DB) error {
		var pages int
		err := db.QueryRowContext(ctx, "PRAGMA page_count").Scan(&pages)
		if err == nil && pages == 0 { // only a new file can be told so
			_, err = db.ExecContext(ctx, "PRAGMA auto_vacuum(incremental)")
		}
		return err
	}); err != nil {
		return nil, err
	}
	// Every write wakes the watchers. Polling is only a safety net.
	config := kineConfig(s.Dir.sqlitePath()+"?"+sqliteOptions, 10*time.Second)
	_, dialect, err := sqlite.NewVariant(ctx, wg, "sqlite3", config)
	if err != nil {
		return nil, err
	}
	// The WAL's index lasts as long as any connection does.
	anchor, err := dialect.DB.Conn(ctx)
	if err != nil {
		return nil, err
	}
	wg.Go(func() {
		<-ctx.Done()
		_ = anchor.Close()
		// One that kine still uses closes later, and the last rewrites the files.
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		supervise.Until(closing, func() bool { return dialect.DB.Stats().OpenConnections == 0 })
	})
	guarded := &guardedWrites{Generic: dialect, file: s.Dir.SQLiteFile(), report: report, turn: newTurn()}
	backend := logstructured.New(sqllog.New(guarded, wg, config))
	if err := backend.Start(ctx); err != nil {
		return nil, err
	}
	return backend, atomicfile.SyncDir(string(s.Dir))
}

func (d Dir) sqlitePath() string { return (&url.URL{Path: d.SQLiteFile()}).EscapedPath() }

func (d Dir) useSQLite(use func(*sql.DB) error) error {
	db, err := sql.Open("sqlite", "file:"+d.sqlitePath()+"?_pragma=busy_timeout(30000)&vfs=unix-excl")
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}
