package datastore

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	etcdversions "go.etcd.io/etcd/api/v3/version"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"skerry/datastore/internal/lite"
)

// expiry is how long records that expire live in their new store: an Event's usual hour.
const expiry = 3600

// Both loaders number the records from after base, and mark all before as
// compacted, so that a watch from an older revision ends and lists again.

func (d Dir) loadSQLite(base int64, records Records) error {
	return lite.Create(d.SQLiteFile(), base, func(add func(string, []byte, int32) error) error {
		return records(func(r Record) error {
			if r.Expires {
				return add(r.Key, r.Value, expiry)
			}
			return add(r.Key, r.Value, 0)
		})
	})
}

// loadEtcd makes a cluster of one member, with an id that no earlier member knows.
func (d Dir) loadEtcd(base int64, records Records) error {
	seed := d.join("seed.db")
	defer func() { _ = os.Remove(seed) }()
	db, err := bbolt.Open(seed, 0o600, &bbolt.Options{NoSync: true})
	if err != nil {
		return err
	}
	if err := errors.Join(fillBolt(db, base, records), db.Close()); err != nil {
		return err
	}
	// The member takes its real name and address as it starts.
	const peerURL = "https://127.0.0.1:2380"
	return snapshot.NewV3(etcdLogger()).Restore(snapshot.RestoreConfig{
		SnapshotPath: seed, SkipHashCheck: true, OutputDataDir: d.EtcdFolder(),
		Name: "restored", PeerURLs: []string{peerURL}, InitialCluster: "restored=" + peerURL, InitialClusterToken: rand.Text(),
	})
}

func revisionKey(revision int64) []byte {
	return mvcc.RevToBytes(mvcc.Revision{Main: revision}, mvcc.NewRevBytes())
}

func fillBolt(db *bbolt.DB, base int64, records Records) error {
	const leaseID, batchBytes = 1, 4 << 20
	err := db.Update(func(tx *bbolt.Tx) error {
		for _, bucket := range schema.AllBuckets {
			if _, err := tx.CreateBucket(bucket.Name()); err != nil {
				return err
			}
		}
		lease, err := proto.Marshal(&leasepb.Lease{ID: leaseID, TTL: expiry})
		meta := tx.Bucket(schema.Meta.Name())
		return errors.Join(err,
			tx.Bucket(schema.Lease.Name()).Put(binary.BigEndian.AppendUint64(nil, leaseID), lease),
			meta.Put(schema.MetaStorageVersionName, []byte(etcdversions.Cluster(etcdversions.Version)+".0")),
			meta.Put(schema.ScheduledCompactKeyName, revisionKey(base)),
			meta.Put(schema.FinishedCompactKeyName, revisionKey(base)))
	})
	if err != nil {
		return err
	}
	// A transaction holds all that it writes in memory.
	var batch []*mvccpb.KeyValue
	size := 0
	flush := func(tx *bbolt.Tx) error {
		for _, kv := range batch {
			value, err := proto.Marshal(kv)
			if err := errors.Join(err, tx.Bucket(schema.Key.Name()).Put(revisionKey(kv.ModRevision), value)); err != nil {
				return err
			}
		}
		batch, size = nil, 0
		return nil
	}
	revision := base
	if err := records(func(r Record) error {
		revision++
		kv := &mvccpb.KeyValue{Key: []byte(r.Key), Value: r.Value, CreateRevision: revision, ModRevision: revision, Version: 1}
		if r.Expires {
			kv.Lease = leaseID
		}
		if batch, size = append(batch, kv), size+len(r.Value); size < batchBytes {
			return nil
		}
		return db.Update(flush)
	}); err != nil {
		return err
	}
	return db.Update(flush)
}

// lastRevision is that of the data in the folder, or zero if it cannot be read.
func (d Dir) lastRevision() (revision int64) {
	defer func() { _ = recover() }() // bbolt panics on some damage
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	if db, err := d.inspectSQLite(); err == nil {
		defer db.Close()
		revision = lite.LastRevision(db)
	}
	db, err := bbolt.Open(d.etcdFile(), 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return revision
	}
	defer db.Close()
	_ = db.View(func(tx *bbolt.Tx) error {
		if key, _ := tx.Bucket(schema.Key.Name()).Cursor().Last(); key != nil {
			revision = max(revision, mvcc.BytesToRev(key).Main)
		}
		return nil
	})
	return revision
}
