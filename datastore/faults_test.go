package datastore

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"

	"skerry/datastore/internal/lite"
)

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	noError(t, err)
	return data
}

func TestDamagedSQLiteIsRefusedUntouched(t *testing.T) {
	const page = 4096
	source := crashedSQLite(t, sampleRecords(1, 200, 300))
	whole, wal := readFile(t, source.SQLiteFile()), readFile(t, source.SQLiteFile()+"-wal")
	variants := map[string][]byte{"empty": nil, "cut": whole[:len(whole)/2], "text": []byte("This is not a database.")}
	for n := 2; n < len(whole)/page; n++ {
		// The WAL stands in for the pages that it has.
		if !slices.ContainsFunc(slices.Collect(slices.Chunk(wal[32:], 24+page)), func(frame []byte) bool { return int(frame[3]) == n+1 }) {
			scrambled := slices.Clone(whole)
			_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(scrambled[n*page:][:page])
			variants[fmt.Sprint("page ", n+1)] = scrambled
		}
	}
	if len(variants) < 10 {
		t.Fatalf("only %d variants", len(variants))
	}
	for name, content := range variants {
		d := newDir(t)
		noError(t, errors.Join(source.copyTo(d), os.WriteFile(d.SQLiteFile(), content, 0o600)))
		err := Visit(t.Context(), NewSQLite(d, privateSocket, true), func(error) {}, func(*Client) error { return nil })
		if !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: got %v", name, err)
		} else if !slices.Equal(readFile(t, d.SQLiteFile()), content) || !slices.Equal(readFile(t, d.SQLiteFile()+"-wal"), wal) {
			t.Errorf("%s: the files have changed", name)
		}
		old, err := d.Replace(t.Context(), contentOf(sampleRecords(2, 1, 10), false))
		noError(t, err)
		if kept := Dir(old).SQLiteFile(); !slices.Equal(readFile(t, kept), content) || !slices.Equal(readFile(t, kept+"-wal"), wal) {
			t.Errorf("%s: a restore has changed the files that it keeps", name)
		}
	}
}

func TestTornWALLosesOnlyItsLastWrite(t *testing.T) {
	records := sampleRecords(1, 3, 10)
	for _, torn := range []int64{1, 4096, 6000} {
		d := crashedSQLite(t, records)
		wal := d.SQLiteFile() + "-wal"
		noError(t, os.Truncate(wal, int64(len(readFile(t, wal)))-torn))
		expectRecords(t, d, records[:2])
	}
}

func TestSQLiteOutlastsADiskThatTakesNoWrites(t *testing.T) {
	visitDir(t, newDir(t), func(c *Client) error {
		noError(t, c.Put(t.Context(), Entry{Key: "/a", Value: []byte("a")}))
		noError(t, c.Put(t.Context(), Entry{Key: "/history", Value: make([]byte, 1<<20)}))
		history, err := c.Get(t.Context(), "/history")
		noError(t, errors.Join(err, c.Delete(t.Context(), history)))
		var usual syscall.Rlimit
		noError(t, errors.Join(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual), syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1, Max: usual.Max})))
		refusal := c.Put(t.Context(), Entry{Key: "/b", Value: []byte("b")})
		_, sweep := c.etcd.Compact(t.Context(), history.Revision+1)
		read, err := c.Get(t.Context(), "/a")
		noError(t, errors.Join(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual), err))
		if !strings.Contains(fmt.Sprint(refusal), "takes no writes") || sweep == nil || string(read.Value) != "a" {
			t.Errorf("the write gave %v, the compaction %v, and the read %q", refusal, sweep, read.Value)
		}
		_, err = c.etcd.Compact(t.Context(), history.Revision+1)
		return errors.Join(err, c.Put(t.Context(), Entry{Key: "/b", Value: []byte("b")}))
	})
}

func TestEveryOldDatastoreIsKept(t *testing.T) {
	d := newDir(t)
	var want []string
	for i := range 6 {
		content := contentOf(sampleRecords(1, 1, 10), false)
		content.Now = replaceTime.Add(-time.Duration(i) * time.Hour)
		old, err := d.Replace(t.Context(), content)
		if noError(t, err); i > 0 {
			want = append(want, old)
		}
	}
	if got, _ := filepath.Glob(d.join("old-*")); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFaultsSQLiteShrinksAfterUpdates(t *testing.T) {
	// About 130 MB of history in the slow suite, and 24 MB otherwise.
	updates, size := 400, 60_000
	if os.Getenv("SKERRY_SUITE") == "faults" {
		updates, size = 100_000, 1000
	}
	d := newDir(t)
	stat := func(suffix string) os.FileInfo {
		info, err := os.Stat(d.SQLiteFile() + suffix)
		noError(t, err)
		return info
	}
	visitDir(t, d, func(c *Client) error {
		var revisions [10]int64
		var last, largestWAL int64
		began := time.Now()
		for i := range updates {
			reply, err := c.etcd.OptimisticPut(t.Context(), fmt.Sprint("/registry/things/", i%10), make([]byte, size), revisions[i%10], kubernetes.PutOptions{GetOnFailure: i >= 10})
			if noError(t, err); !reply.Succeeded {
				t.Fatalf("update %d conflicts", i)
			}
			last, revisions[i%10], largestWAL = reply.Revision, reply.Revision, max(largestWAL, stat("-wal").Size())
			if (i+1)%10_000 == 0 { // each waits for the disk, so this takes minutes
				var used syscall.Rusage
				noError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &used))
				t.Logf("%d updates in %s, with %s of CPU", i+1, time.Since(began).Round(time.Second), time.Duration(used.Utime.Nano()+used.Stime.Nano()).Round(time.Second/10))
			}
		}
		before := stat("").Size()
		_, err := c.etcd.Compact(t.Context(), last)
		noError(t, err)
		file, wal := stat(""), stat("-wal")
		t.Logf("%d updates: %d KiB, then %d KiB; the WAL reached %d KiB", updates, before>>10, file.Size()>>10, largestWAL>>10)
		if before < 15<<20 || file.Size() > 6<<20 || max(largestWAL, wal.Size()) > 16<<20 {
			t.Errorf("that is not bounded; the WAL ends at %d KiB", wal.Size()>>10)
		}
		time.Sleep(20 * time.Millisecond)        // a tick of the file system's clock
		_, _ = c.etcd.Compact(t.Context(), last) // it has been compacted
		if entries, err := c.List(t.Context(), "/registry/things/"); len(entries) != 10 {
			t.Errorf("%d objects are left: %v", len(entries), err)
		}
		if !stat("").ModTime().Equal(file.ModTime()) || !stat("-wal").ModTime().Equal(wal.ModTime()) {
			t.Error("something was written although nothing had changed")
		}
		return nil
	})
}

func TestOtherFormatsAreRefusedUntouched(t *testing.T) {
	for _, format := range []lite.Format{{}, {Version: lite.Ours.Version}, {Application: lite.Ours.Application, Version: lite.Ours.Version + 1}} {
		d := newDir(t)
		noError(t, os.MkdirAll(string(d), 0o700))
		db, err := sql.Open("sqlite", lite.URI(d.SQLiteFile()))
		noError(t, err)
		_, err = db.Exec(fmt.Sprintf("CREATE TABLE other(a); PRAGMA application_id(%d); PRAGMA user_version(%d)", format.Application, format.Version))
		noError(t, errors.Join(err, db.Close()))
		before := readFile(t, d.SQLiteFile())
		err = Visit(t.Context(), NewSQLite(d, privateSocket, true), func(error) {}, func(*Client) error { return nil })
		if !strings.Contains(fmt.Sprint(err), "is of "+format.String()) || !slices.Equal(readFile(t, d.SQLiteFile()), before) {
			t.Errorf("%v gave %v, or the file has changed", format, err)
		}
	}
}

// The last connection to close removes the WAL, which must not happen while the folder is being moved.
func TestSQLiteIsClosedOnceItHasStopped(t *testing.T) {
	for i := range 30 {
		d := newDir(t)
		visitDir(t, d, func(*Client) error { return nil })
		descriptors, _ := filepath.Glob("/proc/self/fd/*") // the pattern is valid
		for _, fd := range descriptors {
			if file, _ := os.Readlink(fd); strings.HasPrefix(file, d.SQLiteFile()) {
				t.Fatalf("stop %d left %s open", i, file)
			}
		}
	}
}
