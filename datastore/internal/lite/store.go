// Package lite keeps versioned keys in a SQLite file, and serves the part of
// etcd's API that Kubernetes uses.
//
// The file is a log of writes. Keys and their histories are indexed in memory,
// and values are read from the file. A write shows only once it is on disk,
// unless it is a heartbeat, which never goes there. Heartbeats can be lost, so
// each start begins above every revision that can have been used, with no history.
package lite

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"k8s.io/utils/lru"
)

// Store runs once. Requests wait until it does.
type Store struct {
	opened, stopped chan struct{}
	writes          chan *write
	file            *file
	pageEnds        *lru.Cache // the count of keys in each

	// mu guards what readers see. It is never held while the disk is used.
	mu                  sync.RWMutex
	index               index
	revision, compacted int64
	watches             map[*watch]struct{}

	// Only the goroutine of Run uses these.
	used, reserved int64 // the last revision taken, and the last that the file allows
	reserveAhead   int64
	expiry         expiry

	compacting sync.Mutex // guards garbage
	garbage    garbage
}

// New returns a store that is not yet running.
func New() *Store {
	return &Store{
		opened: make(chan struct{}), stopped: make(chan struct{}), writes: make(chan *write),
		index: newIndex(), watches: map[*watch]struct{}{}, pageEnds: lru.New(64),
		reserveAhead: 1 << 20, // a month of a lone server's heartbeats
	}
}

// Open reads the file, or makes it. Run must follow. wrote hears how each
// write to the disk went, and may put the error in better words.
func (s *Store) Open(path string, wrote func(error) error) (err error) {
	if s.file, err = openFile(path); err != nil {
		return err
	}
	s.file.wrote, s.expiry = wrote, newExpiry()
	if s.reserved, err = s.file.scan(s.apply); err != nil {
		return errors.Join(err, s.file.close())
	}
	s.revision = s.reserved + 1
	s.index.compact(s.revision, &s.garbage)
	// What may have lost a heartbeat must not show an older revision than it
	// has. Until the file changes, each start arrives at the same ones.
	for e := range s.index.in(allKeys) {
		if hasHeartbeat(e.key) {
			s.revision++
			e.versions[0].revision = s.revision
		}
	}
	s.used, s.compacted = s.revision, s.revision
	close(s.opened)
	return nil
}

// Run takes writes until ctx ends, and closes the file.
func (s *Store) Run(ctx context.Context) error {
	progress := time.NewTicker(progressEvery)
	defer progress.Stop()
	var sweeping sync.WaitGroup
	sweeping.Go(func() { s.sweepSoon(ctx) })
	for {
		select {
		case first := <-s.writes:
			s.commit(s.gather(first))
		case <-s.expiry.timer.C:
			s.expire()
		case <-progress.C:
			s.tellProgress(func(w *watch) bool { return w.wantsProgress })
		case <-ctx.Done():
			close(s.stopped)
			sweeping.Wait()
			_ = s.saveHeartbeats() // they may be lost
			return s.file.close()
		}
	}
}

func (s *Store) await(ctx context.Context) error {
	select {
	case <-s.opened:
	case <-ctx.Done():
	}
	select {
	case <-s.stopped:
		return rpctypes.ErrGRPCStopped
	default:
		return ctx.Err()
	}
}

// apply adds a version to the index.
func (s *Store) apply(key string, v version) {
	s.expiry.set(s.index.add(key, v), v.ttl)
}

// Usage counts the keys under a prefix, and the bytes of their values.
func (s *Store) Usage(prefix string) (keys, bytes int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for e := range s.index.in(under(prefix)) {
		if v := e.latest(); v.exists() {
			keys, bytes = keys+1, bytes+int64(v.size)
		}
	}
	return keys, bytes
}
