package datastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"skerry/datastore/internal/lite"
	"skerry/internal/boltcheck"
	"skerry/internal/health"
	"skerry/internal/supervise"
)

// ErrDamaged means that only a snapshot can bring the datastore back.
var ErrDamaged = errors.New("the datastore is damaged, and its files are kept")

// SQLite's result codes for a fault of the disk or the file.
const (
	sqliteReadOnly   = 8
	sqliteIOError    = 10
	sqliteCorrupt    = 11
	sqliteFull       = 13
	sqliteCannotOpen = 14
	sqliteNotADB     = 26
)

// sqliteCode is zero for an error that is not SQLite's.
func sqliteCode(err error) int {
	var coded interface{ Code() int }
	if !errors.As(err, &coded) {
		return 0
	}
	return coded.Code() & 0xff
}

func isDamage(err error) bool {
	return sqliteCode(err) == sqliteCorrupt || sqliteCode(err) == sqliteNotADB
}

// CheckEtcd returns ErrDamaged for a database that etcd would crash on. The
// program must have boltcheck's subcommand.
func (d Dir) CheckEtcd(ctx context.Context) error {
	if !d.HasEtcd() {
		return nil
	}
	if damaged, _ := boltcheck.Damaged(ctx, d.etcdFile()); damaged != "" { // if in doubt, etcd decides
		return fmt.Errorf("%w: %s", ErrDamaged, damaged)
	}
	return nil
}

var errEmpty = errors.New("it is empty")

// inspectSQLite opens the database so that nothing is written, not even an
// index of the WAL. The folder's lock stands in for SQLite's.
func (d Dir) inspectSQLite() (*sql.DB, error) {
	file, err := os.Stat(d.SQLiteFile())
	if err != nil {
		return nil, err
	}
	if file.Size() == 0 { // beside such a file, SQLite deletes the WAL
		return nil, errEmpty
	}
	return sql.Open("sqlite", lite.URI(d.SQLiteFile())+"?mode=ro&vfs=unix-none&_pragma=locking_mode(exclusive)")
}

// Check returns ErrDamaged where Run would.
func (s SQLite) Check(ctx context.Context) error {
	lock, err := s.dir.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	return s.checkIntact(ctx)
}

// checkIntact reads the whole database. With a damaged page, some objects
// could seem to be gone, and controllers would act on that.
func (s SQLite) checkIntact(ctx context.Context) error {
	damaged := func(finding any) error { return fmt.Errorf("%w: %s: %v", ErrDamaged, s.dir.SQLiteFile(), finding) }
	db, err := s.dir.inspectSQLite()
	switch {
	case errors.Is(err, errEmpty) && s.used:
		return damaged(err)
	case errors.Is(err, errEmpty), errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	}
	defer db.Close()
	var finding string
	var format lite.Format
	var tables int
	if err = db.QueryRowContext(ctx, lite.FormatQuery).Scan(&format.Application, &format.Version, &tables); err == nil {
		if tables > 0 && format != lite.Ours {
			return supervise.BadSettings(health.Problemf("run the program or the release that wrote it, or run `skerry snapshot restore FILE`",
				"%s is of %v, and this Skerry reads %v", s.dir.SQLiteFile(), format, lite.Ours))
		}
		err = db.QueryRowContext(ctx, "PRAGMA integrity_check(1)").Scan(&finding)
	}
	switch {
	case isDamage(err):
		return damaged(err)
	case sqliteCode(err) == sqliteReadOnly:
		return nil // the power was cut as the file was made, and its journal awaits a writer
	case err != nil:
		return fmt.Errorf("cannot check %s: %w", s.dir.SQLiteFile(), err)
	case finding != "ok":
		return damaged(finding[strings.LastIndex(finding, "\n")+1:])
	case tables == 0 && s.used:
		return damaged("it has no records")
	}
	return nil
}
