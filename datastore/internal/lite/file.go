package lite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"sync/atomic"

	"modernc.org/sqlite"
)

// A Format is what SQLite keeps of a file's application and of its layout's version.
type Format struct{ Application, Version int }

// Ours is the format of this package. The application is "Skry".
var Ours = Format{0x536b7279, 1}

// FormatQuery gives a Format's fields, and the count of tables.
const FormatQuery = "SELECT application_id, user_version, (SELECT COUNT(*) FROM sqlite_schema) FROM pragma_application_id(), pragma_user_version()"

func (f Format) String() string {
	if f.Application != Ours.Application {
		return "another program's format"
	}
	return fmt.Sprint("format ", f.Version)
}

// With no index, a write touches only the end of the table.
const schema = `
	CREATE TABLE writes(revision INTEGER PRIMARY KEY, key TEXT NOT NULL, deleted INTEGER NOT NULL, ttl INTEGER NOT NULL, value BLOB);
	CREATE TABLE revisions(reserved INTEGER NOT NULL);
	INSERT INTO revisions VALUES(0);`

// Below synchronous=FULL, a power cut loses acknowledged writes. The caches are
// small because they are memory that the kernel cannot take back, and it has its own.
const (
	writerSettings = "PRAGMA journal_mode(wal); PRAGMA synchronous(full); PRAGMA journal_size_limit(8388608); PRAGMA cache_size(-256)"
	readerSettings = "PRAGMA query_only(1); PRAGMA cache_size(-128)"
)

var errNoRow = errors.New("a record is missing from the datastore's file")

// file has two connections, so that reads go on while a write waits for the
// disk. Both are made at the start, when the disk is known to be writable.
type file struct {
	db             *sql.DB
	reader, writer connection
	wrote          func(error) error
	failing        atomic.Bool // the last write has failed
}

// A connection prepares each statement once. Hold it while using it.
type connection struct {
	sync.Mutex
	conn     *sql.Conn
	prepared map[string]*sql.Stmt
}

// Nothing is cancelled midway: the driver would give up the connection.
var toTheEnd = context.Background()

func (c *connection) prepare(query string) (statement *sql.Stmt, err error) {
	if statement = c.prepared[query]; statement == nil {
		if statement, err = c.conn.PrepareContext(toTheEnd, query); err == nil {
			c.prepared[query] = statement
		}
	}
	return statement, err
}

func (c *connection) exec(query string, args ...any) error {
	statement, err := c.prepare(query)
	if err == nil {
		_, err = statement.Exec(args...)
	}
	return err
}

// query scans each row into the same variables, and then calls found.
func (c *connection) query(query string, args, into []any, found func()) error {
	statement, err := c.prepare(query)
	if err != nil {
		return err
	}
	rows, err := statement.Query(args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		found()
	}
	return rows.Err()
}

func (c *connection) get(query string, into ...any) error {
	return c.query(query, nil, into, func() {})
}

func (c *connection) open(db *sql.DB) (err error) {
	c.prepared = map[string]*sql.Stmt{}
	c.conn, err = db.Conn(toTheEnd)
	return err
}

func (c *connection) close() {
	c.Lock()
	defer c.Unlock()
	for _, statement := range c.prepared {
		statement.Close()
	}
	if c.conn != nil {
		c.conn.Close()
	}
}

// URI names a file for the driver.
func URI(path string) string { return "file:" + (&url.URL{Path: path}).EscapedPath() }

func openFile(path string) (*file, error) {
	_, _ = sqlite.Fdatasync(true) // it spares the journal a write for the file's times; fsync does as well otherwise
	// unix-excl keeps the WAL's index in memory: a mapped file crashes even readers once its disk takes no writes.
	db, err := sql.Open("sqlite", URI(path)+"?vfs=unix-excl&_pragma=busy_timeout(30000)")
	if err != nil {
		return nil, err
	}
	f := &file{db: db, wrote: func(err error) error { return err }}
	if err := f.setUp(); err != nil {
		return nil, errors.Join(err, f.close())
	}
	return f, nil
}

func (f *file) setUp() error {
	var format Format
	var tables int
	if err := f.writer.open(f.db); err != nil {
		return err
	}
	if err := f.writer.get(FormatQuery, &format.Application, &format.Version, &tables); err != nil {
		return err
	}
	settings := writerSettings
	if tables == 0 { // auto_vacuum must come before anything is written
		settings = fmt.Sprintf("PRAGMA auto_vacuum(incremental); %s; BEGIN; %s PRAGMA application_id(%d); PRAGMA user_version(%d); COMMIT",
			settings, schema, Ours.Application, Ours.Version)
	} else if format != Ours {
		return fmt.Errorf("it is of %v, and this Skerry reads %v", format, Ours)
	}
	if err := f.writer.exec(settings); err != nil {
		return err
	}
	if err := f.reader.open(f.db); err != nil {
		return err
	}
	return f.reader.exec(readerSettings)
}

func (f *file) close() error {
	f.reader.close()
	f.writer.close()
	return f.db.Close()
}

// scan goes through the rows in order, and returns the last revision that may have been used.
func (f *file) scan(found func(key string, v version)) (reserved int64, err error) {
	f.reader.Lock()
	defer f.reader.Unlock()
	var key string
	var v version
	err = f.reader.query("SELECT revision, key, deleted, ttl, ifnull(length(value), 0) FROM writes ORDER BY revision", nil,
		[]any{&v.row, &key, &v.deleted, &v.ttl, &v.size}, func() {
			v.revision = v.row
			found(key, v)
		})
	err = errors.Join(err, f.reader.get(reservedQuery, &reserved))
	return max(reserved, v.row), err
}

const reservedQuery = "SELECT reserved FROM revisions"

// LastRevision is near to the last that a store has used. It is zero if it cannot be read.
func LastRevision(db *sql.DB) (revision int64) {
	_ = db.QueryRow(reservedQuery).Scan(&revision)
	return revision
}

func asJSON(rows []int64) string {
	text, _ := json.Marshal(rows) // numbers cannot fail
	return string(text)
}

// read finds the value of each row, which it names by its position.
func (f *file) read(rows []int64, found func(i int, value []byte)) error {
	f.reader.Lock()
	defer f.reader.Unlock()
	var i, count int
	var value []byte
	err := f.reader.query("SELECT wanted.key, writes.value FROM json_each(?) AS wanted CROSS JOIN writes ON revision = wanted.value",
		[]any{asJSON(rows)}, []any{&i, &value}, func() {
			count++
			found(i, value)
		})
	if err == nil && count < len(rows) {
		return errNoRow
	}
	return err
}

func (f *file) size() (bytes int64, err error) {
	f.reader.Lock()
	defer f.reader.Unlock()
	err = f.reader.get("SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()", &bytes)
	return bytes, err
}

// write holds the writing connection, and tells how it went.
func (f *file) write(use func() error) error {
	f.writer.Lock()
	defer f.writer.Unlock()
	err := use()
	f.failing.Store(err != nil)
	return f.wrote(err)
}

// transact makes all of its changes or none, and syncs them.
func (f *file) transact(change func() error) error {
	return f.write(func() error {
		err := f.writer.exec("BEGIN IMMEDIATE")
		if err == nil {
			err = change()
		}
		if err == nil {
			err = f.writer.exec("COMMIT")
		}
		if err != nil {
			_ = f.writer.exec("ROLLBACK") // it fails where SQLite has already rolled back
		}
		return err
	})
}

func (f *file) insert(key string, v version) error {
	return f.writer.exec("INSERT INTO writes VALUES(?, ?, ?, ?, ?)", v.row, key, v.deleted, int64(v.ttl), v.value)
}

func (f *file) reserve(revision int64) error {
	return f.writer.exec("UPDATE revisions SET reserved = ?", revision)
}

// append adds rows, and reserves the revisions up to the given one unless that is zero.
func (f *file) append(changes []change, reserve int64) error {
	return f.transact(func() error {
		for _, c := range changes {
			if err := f.insert(c.key, c.next); err != nil {
				return err
			}
		}
		if reserve == 0 {
			return nil
		}
		return f.reserve(reserve)
	})
}

func (f *file) overwrite(values map[int64][]byte) error {
	return f.transact(func() error {
		for row, value := range values {
			if err := f.writer.exec("UPDATE writes SET value = ? WHERE revision = ?", value, row); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *file) remove(rows []int64) error {
	return f.transact(func() error {
		return f.writer.exec("DELETE FROM writes WHERE revision IN (SELECT value FROM json_each(?))", asJSON(rows))
	})
}

// spareBytes of free pages are kept, and as many again as are in use: they
// spare a busy cluster's file from shrinking and growing by turns.
const spareBytes = 4 << 20

// shrink gives back some free pages: few enough to need little time, and little room in the WAL.
func (f *file) shrink() (more bool, err error) {
	err = f.write(func() error {
		var size, free int64
		if err := f.writer.get("SELECT page_count * page_size, freelist_count * page_size FROM pragma_page_count(), pragma_freelist_count(), pragma_page_size()", &size, &free); err != nil {
			return err
		}
		if more = free > spareBytes+size-free; more {
			return f.writer.exec("PRAGMA incremental_vacuum(1000)")
		}
		return f.writer.exec("PRAGMA wal_checkpoint(PASSIVE)") // which is what cuts the file
	})
	return more && err == nil, err
}

// Create makes a file of the keys that fill adds. Their revisions follow base.
func Create(path string, base int64, fill func(add func(key string, value []byte, ttl int32) error) error) error {
	f, err := openFile(path)
	if err != nil {
		return err
	}
	err = f.transact(func() error {
		err := fill(func(key string, value []byte, ttl int32) error {
			base++
			return f.insert(key, version{row: base, value: value, ttl: ttl})
		})
		return errors.Join(err, f.reserve(base))
	})
	return errors.Join(err, f.close())
}
