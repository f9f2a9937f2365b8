package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/server"

	"skerry/internal/health"
)

// guardedWrites lets SQLite outlast a disk that is full, read-only or slow.
type guardedWrites struct {
	*generic.Generic
	file   string
	report func(error)

	// turn is held for a transaction. It is fair, so that on a slow disk neither
	// compaction nor a client starves the other. It guards failing.
	turn    turn
	failing bool
}

func (g *guardedWrites) BeginTx(ctx context.Context, options *sql.TxOptions) (server.Transaction, error) {
	if err := g.turn.await(ctx); err != nil {
		return nil, err
	}
	tx, err := g.Generic.BeginTx(ctx, options)
	if err != nil {
		defer g.turn.end()
		return nil, g.explain(err)
	}
	return &guardedTx{Transaction: tx, guard: g, end: sync.OnceFunc(g.turn.end)}, nil
}

// explain turns a fault of the disk into a problem, for the client and for `skerry status`.
func (g *guardedWrites) explain(err error) error {
	switch sqliteCode(err) {
	case sqliteFull:
		err = health.Problemf("free some space on the disk of "+g.file, "the datastore takes no writes: its disk is full")
	case sqliteReadOnly, sqliteIOError, sqliteCannotOpen:
		err = health.Problemf("make the disk of "+g.file+" writable; `dmesg` may tell why it is not", "the datastore takes no writes: its disk is read-only or failing: %w", err)
		// A connection that was opened meanwhile would stay read-only.
		g.DB.SetMaxIdleConns(0)
		g.DB.SetMaxIdleConns(idleConnections)
	case sqliteCorrupt, sqliteNotADB:
		err = health.Problemf("stop Skerry, and run `skerry snapshot restore FILE`", "%w: %s: %w", ErrDamaged, g.file, err)
	default:
		return err
	}
	g.failing = true
	g.report(health.Warning(err))
	return err
}

// spareBytes of free pages are kept, and as many again as are in use: they
// spare a busy cluster's file from shrinking and growing by turns.
const spareBytes = 4 << 20

// PostCompact gives back the space that compaction has freed.
func (g *guardedWrites) PostCompact(ctx context.Context) error {
	for {
		if more, err := g.shrink(ctx); err != nil || !more {
			return err
		}
	}
}

// shrink takes one turn, which needs little time and little room in the WAL.
func (g *guardedWrites) shrink(ctx context.Context) (more bool, err error) {
	if err := g.turn.await(ctx); err != nil {
		return false, err
	}
	defer g.turn.end()
	var size, free, incremental int64
	if err := g.DB.QueryRowContext(ctx, `SELECT page_count * page_size, freelist_count * page_size, auto_vacuum
		FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size(), pragma_auto_vacuum()`).Scan(&size, &free, &incremental); err != nil {
		return false, err
	}
	more = free > spareBytes+size-free
	statement := "PRAGMA wal_checkpoint(PASSIVE)" // which is what cuts the file
	switch {
	case more && incremental != 0:
		statement = "PRAGMA incremental_vacuum(1000)"
	case more: // an earlier release's file
		statement = "PRAGMA auto_vacuum(incremental); VACUUM"
	}
	rows, err := g.DB.QueryContext(ctx, statement)
	if err == nil {
		for rows.Next() { // each step frees one page
		}
		err = errors.Join(rows.Err(), rows.Close())
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", statement, g.explain(err))
	}
	return more, nil
}

// guardedTx never ends the process, as kine's own does if compaction cannot
// commit. The next compaction starts from what the database says.
type guardedTx struct {
	server.Transaction
	guard *guardedWrites
	end   func()
	wrote bool
}

func (t *guardedTx) Insert(ctx context.Context, key string, created, deleted bool, previous, ttl int64, value []byte) (int64, error) {
	revision, err := t.Transaction.Insert(ctx, key, created, deleted, previous, ttl, value)
	t.wrote = revision != 0
	return revision, t.guard.explain(err)
}

func (t *guardedTx) Commit() error {
	defer t.end()
	err := t.guard.explain(t.Transaction.Commit())
	if err == nil && t.wrote && t.guard.failing {
		t.guard.failing = false
		t.guard.report(nil)
	}
	return err
}

// Rollback only fails where SQLite has already rolled back.
func (t *guardedTx) Rollback() error {
	defer t.end()
	_ = t.Transaction.Rollback()
	return nil
}

func (t *guardedTx) MustCommit() { _ = t.Commit() }

func (t *guardedTx) MustRollback() { _ = t.Rollback() }
