package datastore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
)

var replaceTime = time.Unix(1_800_000_000, 0)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newDir also moves the private socket, to a path that is short enough for one.
func newDir(t *testing.T) Dir {
	folder, err := os.MkdirTemp("", "store")
	noError(t, err)
	usual := privateSocket
	privateSocket = filepath.Join(folder, "private.sock")
	t.Cleanup(func() {
		privateSocket = usual
		noError(t, os.RemoveAll(folder))
	})
	return Dir(filepath.Join(folder, "d b"))
}

// sampleRecords are in the order of their keys.
func sampleRecords(seed byte, count, maxSize int) (records []Record) {
	source := rand.NewChaCha8([32]byte{seed})
	for i := range count {
		value := make([]byte, 1+rand.New(source).IntN(maxSize))
		_, _ = source.Read(value) // it never fails
		records = append(records, Record{Key: fmt.Sprintf("/registry/things/%04d", i), Value: value, Expires: value[0]%4 == 0})
	}
	return records
}

func contentOf(records []Record, etcd bool) Content {
	return Content{Revision: 5, Etcd: etcd, Now: replaceTime, Records: func(yield func(Record) error) (err error) {
		for _, r := range records {
			err = errors.Join(err, yield(r))
		}
		return err
	}}
}

func visitDir(t *testing.T, d Dir, use func(*Client) error) {
	t.Helper()
	var store Store = NewSQLite(d, privateSocket, false)
	if d.HasEtcd() {
		store = loneMember(d)
	}
	noError(t, Visit(t.Context(), store, func(error) {}, use))
}

func expectRecords(t *testing.T, d Dir, want []Record) (revision int64) {
	t.Helper()
	var got []Record
	visitDir(t, d, func(c *Client) (err error) {
		var all Records
		if revision, all, err = c.Dump(t.Context()); err != nil {
			return err
		}
		return all(func(r Record) error {
			got = append(got, r)
			return nil
		})
	})
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s holds %d records that differ from the %d expected", d, len(got), len(want))
	}
	return revision
}

func TestLoadedStoresServeTheirRecords(t *testing.T) {
	d := newDir(t)
	var before []Record
	seen := int64(5)
	// The clock stands still, so only the replaced data can keep the revisions apart.
	for i, etcd := range []bool{false, true, false} {
		records := sampleRecords(byte(i), 250, 40_000) // several pages, and several batches
		// Its key only starts as that of kine's own record does.
		records = append(records, Record{Key: "/registry/health.example.com/checks/a", Value: []byte("a")})
		slices.SortFunc(records, func(a, b Record) int { return strings.Compare(a.Key, b.Key) })
		stale := Record{Key: "/registry/masterleases/192.0.2.1", Value: []byte("a")}
		old, err := d.Replace(t.Context(), contentOf(append(slices.Clone(records), stale), etcd))
		noError(t, err)
		if d.HasEtcd() != etcd || d.HasSQLite() == etcd || (old == "") != (i == 0) {
			t.Fatalf("etcd %t: there are %q, and the old data is in %q", etcd, d.parts(), old)
		}
		if old != "" {
			expectRecords(t, Dir(old), before)
		}
		expectRecords(t, d, records)
		visitDir(t, d, func(c *Client) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if reply := <-c.etcd.Watch(ctx, "/registry/things/", clientv3.WithPrefix(), clientv3.WithRev(seen)); reply.CompactRevision <= seen {
				t.Errorf("etcd %t: an old watch got %d events and %v", etcd, len(reply.Events), reply.Err())
			}
			first, err := c.Get(ctx, records[0].Key)
			if err != nil || first.Revision <= seen {
				return fmt.Errorf("the revision went from %d to %d: %w", seen, first.Revision, err)
			}
			return c.Delete(ctx, first)
		})
		before = records[1:]
		seen = expectRecords(t, d, before)
	}
}

func TestAFailedReplacementChangesNothing(t *testing.T) {
	d, records := newDir(t), sampleRecords(1, 3, 10)
	_, err := d.Replace(t.Context(), contentOf(records, false))
	noError(t, err)
	for _, etcd := range []bool{false, true} {
		_, err := d.Replace(t.Context(), Content{Etcd: etcd, Records: func(yield func(Record) error) error {
			return errors.Join(yield(records[0]), io.ErrUnexpectedEOF)
		}})
		if left, _ := filepath.Glob(d.join("[^s]*")); !errors.Is(err, io.ErrUnexpectedEOF) || len(left) > 0 {
			t.Errorf("got %v, and the files %q", err, left)
		}
	}
	expectRecords(t, d, records)
}

func TestDamagedDataCanBeReplaced(t *testing.T) {
	d, records := newDir(t), sampleRecords(1, 3, 10)
	for _, file := range []string{d.SQLiteFile(), d.join(etcdFolder, "member", "snap", "db")} {
		noError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		noError(t, os.WriteFile(file, slices.Repeat([]byte("damage"), 9000), 0o600))
	}
	_, err := d.Replace(t.Context(), contentOf(records, false))
	noError(t, err)
	expectRecords(t, d, records)
}

// crashedSQLite returns a database whose last record is only in its WAL file.
func crashedSQLite(t *testing.T, records []Record) Dir {
	running, crashed := newDir(t), newDir(t)
	last := records[len(records)-1]
	_, err := running.Replace(t.Context(), contentOf(records[:len(records)-1], false))
	noError(t, err)
	visitDir(t, running, func(c *Client) error {
		_, err := c.etcd.OptimisticPut(t.Context(), last.Key, last.Value, 0, kubernetes.PutOptions{LeaseID: map[bool]clientv3.LeaseID{true: expiry}[last.Expires]})
		return errors.Join(err, running.copyTo(crashed))
	})
	if wal, err := os.Stat(crashed.SQLiteFile() + "-wal"); err != nil || wal.Size() == 0 {
		t.Fatalf("there is no WAL file: %v", err)
	}
	return crashed
}

func TestRebuildReadsTheWAL(t *testing.T) {
	records := sampleRecords(1, 3, 10)
	d := crashedSQLite(t, records)
	old, err := d.Rebuild(t.Context(), replaceTime, func(all Records) Records { return all })
	noError(t, err)
	if !d.HasEtcd() {
		t.Error("there is no etcd")
	}
	expectRecords(t, d, records)
	expectRecords(t, Dir(old), records)
}

// A replacement is a series of renames. This stops after each of them.
func TestSettleAfterEveryStep(t *testing.T) {
	before, after := sampleRecords(1, 3, 10), sampleRecords(2, 4, 10)
	const old = "old-1"
	for _, etcd := range []bool{false, true} {
		was, staged := crashedSQLite(t, before), crashedSQLite(t, after)
		if etcd {
			_, err := staged.Replace(t.Context(), contentOf(after, true))
			noError(t, err)
		}
		renames := [][2]string{{building, committed}}
		for _, name := range was.parts() {
			renames = append(renames, [2]string{name, filepath.Join(old, name)})
		}
		renames = append(renames, [2]string{committed, cleared})
		for _, name := range staged.parts() {
			renames = append(renames, [2]string{filepath.Join(cleared, name), name})
		}
		for done := range len(renames) + 1 {
			t.Run(fmt.Sprintf("etcd %t, %d renames", etcd, done), func(t *testing.T) {
				d := newDir(t)
				noError(t, errors.Join(was.copyTo(d), staged.copyTo(Dir(d.join(building))), os.WriteFile(d.join(building, oldName), []byte(old), 0o600)))
				for _, r := range renames[:done] {
					noError(t, errors.Join(os.MkdirAll(filepath.Dir(d.join(r[1])), 0o700), os.Rename(d.join(r[0]), d.join(r[1]))))
				}
				noError(t, d.Settle(t.Context()))
				if left, _ := filepath.Glob(d.join(".*")); len(left) > 0 {
					t.Errorf("%q are left", left)
				}
				if done == 0 {
					expectRecords(t, d, before)
					return
				}
				expectRecords(t, d, after)
				expectRecords(t, Dir(d.join(old)), before)
			})
		}
	}
}
