package lite

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// progressEvery is as often as the API server sends bookmarks.
	progressEvery = time.Minute
	// A watch that is further behind than this holds no values, and reads them when it gets there.
	shortQueue = 32
)

// watcher is one client's set of watches.
type watcher struct {
	store  *Store
	closed context.Context
	close  func()
}

type watch struct {
	owner                      *watcher
	keys                       span
	wantsBefore, wantsProgress bool
	wake                       chan struct{}

	mu sync.Mutex // guards the rest; it is taken after the store's
	// told is the last revision that has been queued, or that the client is not to hear of.
	told int64
	// queue has a change with no key for each report of progress.
	queue []change
	// lost is the compaction that has overtaken the watch.
	lost int64
}

// Watch implements clientv3.Watcher.
func (o *watcher) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	op, out := clientv3.OpGet(key, options...), make(chan clientv3.WatchResponse)
	w := &watch{
		owner: o, keys: span{string(op.KeyBytes()), string(op.RangeBytes())},
		wantsBefore: op.IsPrevKV(), wantsProgress: op.IsProgressNotify(), wake: make(chan struct{}, 1),
	}
	s := o.store
	if s.await(ctx) != nil {
		close(out)
		return out
	}
	began := s.begin(w, op.Rev())
	ctx, cancel := context.WithCancel(ctx)
	release := context.AfterFunc(o.closed, cancel)
	go func() {
		defer close(out)
		defer cancel()
		defer release()
		defer s.end(w)
		send := func(reply clientv3.WatchResponse) bool {
			select {
			case out <- reply:
				return !reply.Canceled
			case <-ctx.Done():
			case <-s.stopped:
			}
			return false
		}
		if op.IsCreatedNotify() && !send(clientv3.WatchResponse{Header: header(began), Created: true}) {
			return
		}
		for reply, ok := s.next(ctx, w); ok && send(reply); {
			reply, ok = s.next(ctx, w)
		}
	}()
	return out
}

// RequestProgress implements clientv3.Watcher.
func (o *watcher) RequestProgress(context.Context) error {
	o.store.tellProgress(func(w *watch) bool { return w.owner == o })
	return nil
}

// Close implements clientv3.Watcher.
func (o *watcher) Close() error {
	o.close()
	return nil
}

// begin queues what has happened from the given revision on, and returns the present one.
func (s *Store) begin(w *watch, from int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if from <= 0 {
		from = s.revision + 1
	}
	s.watches[w], w.told = struct{}{}, from-1
	if from <= s.compacted {
		w.lost = s.compacted
	} else if from <= s.revision {
		for e := range s.index.in(w.keys) {
			for i := e.upTo(from - 1); i < len(e.versions); i++ {
				w.queue, w.told = append(w.queue, change{e.key, e.before(i), e.versions[i]}), max(w.told, e.versions[i].revision)
			}
		}
		slices.SortFunc(w.queue, func(a, b change) int { return cmp.Compare(a.next.revision, b.next.revision) })
	}
	return s.revision
}

func (s *Store) end(w *watch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watches, w)
}

func (s *Store) tellProgress(chosen func(*watch) bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for w := range s.watches {
		if chosen(w) {
			w.enqueue(change{next: version{revision: s.revision}})
		}
	}
}

func (w *watch) enqueue(c change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Progress may repeat the last change's revision: the API server may have kept that change from its client.
	if c.next.revision < w.told || c.next.revision == w.told && c.key != "" || w.lost != 0 {
		return
	}
	if len(w.queue) >= shortQueue {
		c = c.withoutSavedValues()
	}
	w.queue, w.told = append(w.queue, c), c.next.revision
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// endIfBehind is what bounds the queue of a client that does not read.
func (w *watch) endIfBehind(compacted int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.queue, func(c change) bool { return c.key != "" }); i >= 0 && w.queue[i].next.revision <= compacted {
		w.queue, w.lost = nil, compacted
	}
}

// take returns some changes, or one report of progress.
func (w *watch) take() (changes []change, lost int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := min(1, len(w.queue))
	for n < min(shortQueue, len(w.queue)) && w.queue[0].key != "" && w.queue[n].key != "" {
		n++
	}
	if changes, w.queue = w.queue[:n], w.queue[n:]; len(w.queue) == 0 {
		w.queue = nil
	}
	return changes, w.lost
}

// next waits for what the watch is to hear next.
func (s *Store) next(ctx context.Context, w *watch) (reply clientv3.WatchResponse, ok bool) {
	for {
		switch changes, lost := w.take(); {
		case lost != 0:
			return clientv3.WatchResponse{Header: header(lost), Canceled: true, CompactRevision: lost}, true
		case len(changes) > 0:
			reply = s.describe(ctx, changes, w.wantsBefore)
			return reply, ctx.Err() == nil
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
			return reply, false
		case <-s.stopped:
			return reply, false
		}
	}
}

func (s *Store) describe(ctx context.Context, changes []change, withBefore bool) clientv3.WatchResponse {
	reply := clientv3.WatchResponse{Header: header(changes[len(changes)-1].next.revision)}
	if changes[0].key == "" {
		return reply
	}
	var missing unread
	for _, c := range changes {
		event := &mvccpb.Event{Kv: missing.keyValue(c.key, c.next)}
		if c.next.deleted {
			event.Type = clientv3.EventTypeDelete
		}
		if withBefore && c.before.exists() {
			event.PrevKv = missing.keyValue(c.key, c.before)
		}
		reply.Events = append(reply.Events, event)
	}
	if err := s.fill(ctx, missing, changes[0].next.revision-1); errors.Is(err, rpctypes.ErrGRPCCompacted) {
		reply.Events, reply.Canceled, reply.CompactRevision = nil, true, s.compactedRevision()
	} else if err != nil {
		reply.Events, reply.Canceled, reply.CancelReason = nil, true, err.Error()
	}
	return reply
}
