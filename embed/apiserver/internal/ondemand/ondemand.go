// Package ondemand gives a resource a watch cache only while it has many readers.
//
// A cache costs a dozen goroutines, a timer and a copy of the objects. Over a
// store in the same process, all it saves is decoding an object once for each reader.
package ondemand

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"

	"skerry/internal/log"
	"skerry/internal/supervise"
)

const (
	// Watches of a collection count in full, and those of one object as one.
	collectionWatch, manyWatches = 8, 64
	// Lists are many once they have read this much within a period, and the whole resource this often.
	manyObjects, manyRounds = 1000, 5
	demandPeriod            = 45 * time.Second
	// A list of this many in one piece takes as much memory as a cache, and others cannot share it.
	hugeList = 10_000
	// A cache gets this long to fill. Then it tells watches to try again, and lists go to the store.
	watchPatience, listPatience = 3 * time.Second, 30 * time.Second
	// The store reports progress once a minute.
	untilBookmark = 70 * time.Second
)

// Storage serves a resource straight from the store, or lists and watches from a cache.
type Storage struct {
	storage.Interface
	// OpenCache returns the same resource behind a new cache.
	OpenCache func() (storage.Interface, factory.DestroyFunc, error)
	// Prefix is the key of the whole resource.
	Prefix string
	// Usage measures what is under a key.
	Usage func(key string) (objects, bytes int64)

	mu      sync.Mutex // guards the rest
	cache   *runningCache
	closed  bool
	watches int
	// These cover the present period. The timer that ends it runs only if there is something to review.
	listed  int64
	objects int64 // once they have been counted
	wanted  bool
	period  *time.Timer
}

type runningCache struct {
	storage.Interface
	ctx   context.Context // ends as it stops
	stop  func()
	calls sync.WaitGroup
	began time.Time
	// Once filled is closed, the cache can serve a watch from the version since.
	filled chan struct{}
	since  uint64
}

// Stats lets priority and fairness weigh a list. With no size, it assumes the largest.
func (s *Storage) Stats(context.Context) (storage.Stats, error) {
	objects, bytes := s.Usage(s.Prefix)
	return storage.Stats{ObjectCount: objects, EstimatedAverageObjectSizeBytes: bytes / max(objects, 1)}, nil
}

// GetList implements storage.Interface.
func (s *Storage) GetList(ctx context.Context, key string, options storage.ListOptions, list runtime.Object) error {
	if !options.Recursive {
		return s.Interface.GetList(ctx, key, options, list)
	}
	whole := options.Predicate.Limit <= 0
	if cache := s.use(func() {
		if read := s.countList(key, options.Predicate); whole && read >= hugeList {
			s.wanted = true
		}
	}); cache != nil {
		defer cache.calls.Done()
		if whole {
			cache.await(ctx, listPatience)
		}
		if cache.ReadinessCheck() == nil {
			return cache.GetList(ctx, key, options, list)
		}
	}
	return s.Interface.GetList(ctx, key, options, list)
}

// Watch implements storage.Interface.
func (s *Storage) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	from, err := s.Versioner().ParseResourceVersion(options.ResourceVersion)
	if err != nil {
		return nil, err
	}
	lists := from == 0
	if options.SendInitialEvents != nil {
		lists = *options.SendInitialEvents
	}
	if cache := s.use(func() {
		if s.countWatch(ctx, options.Recursive); lists && options.Recursive {
			s.countList(key, options.Predicate)
		}
	}); cache != nil {
		defer cache.calls.Done()
		// The store has the history from before the cache began.
		if since, filled := cache.await(ctx, watchPatience); !filled || lists || from == 0 || from >= since {
			// Upstream's cache can fail to end its watches, if it is stopped in a burst.
			ctx, cancel := context.WithCancel(ctx)
			release := context.AfterFunc(cache.ctx, cancel)
			context.AfterFunc(ctx, func() { release() })
			return cache.Watch(ctx, key, options)
		}
		// With a bookmark, its client can go on from the cache. Or after an outage no node would use it.
		if options.Predicate.AllowWatchBookmarks {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, wait.Jitter(untilBookmark, 0.5))
			context.AfterFunc(ctx, cancel)
		}
	}
	// With no bookmarks, a quiet watch would fall behind compaction and have to list again.
	options.ProgressNotify = options.Predicate.AllowWatchBookmarks
	return s.Interface.Watch(ctx, key, options)
}

// use counts a request, and returns the cache if there is to be one. The caller ends its call to that.
func (s *Storage) use(count func()) *runningCache {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if count(); s.wanted && s.cache == nil {
		s.cache = s.startCache()
	}
	if s.period == nil && (s.listed > 0 || s.wanted) {
		s.period = time.AfterFunc(demandPeriod, s.review)
	}
	if s.cache != nil {
		s.cache.calls.Add(1)
	}
	return s.cache
}

func (s *Storage) countWatch(request context.Context, collection bool) {
	weight := 1
	if collection {
		weight = collectionWatch
	}
	s.watches += weight
	s.wanted = s.wanted || s.watches > manyWatches
	context.AfterFunc(request, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.watches -= weight
	})
}

// countList returns how many objects the list may read, unless that no longer matters.
func (s *Storage) countList(key string, selection storage.SelectionPredicate) (read int64) {
	if s.wanted {
		return 0
	}
	// Measuring takes a walk through the keys, which is too much for each page.
	if read = selection.Limit; selection.Continue == "" {
		if read, _ = s.Usage(key); selection.Limit > 0 && selection.Empty() {
			read = min(read, selection.Limit)
		}
	}
	if s.listed += read; s.listed >= max(manyObjects, manyRounds*s.objects) {
		s.objects, _ = s.Usage(s.Prefix)
		s.wanted = s.listed >= manyRounds*s.objects
	}
	return read
}

// review ends a period, and stops a cache that has not been wanted in it. Its
// watches end, and their clients resume them from the store.
func (s *Storage) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cache != nil && (s.closed || !s.wanted && s.watches <= manyWatches) {
		go s.cache.stop()
		s.cache = nil
	}
	s.listed, s.objects, s.wanted, s.period = 0, 0, false, nil
	if s.cache != nil {
		s.period = time.AfterFunc(demandPeriod, s.review)
	}
}

// Close stops the cache for good.
func (s *Storage) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.review()
}

// startCache returns nil if that fails. The store serves just as well, if more slowly.
func (s *Storage) startCache() *runningCache {
	cached, destroy, err := s.OpenCache()
	if err != nil {
		log.Warnf("Cannot start the watch cache of %s: %v", s.Prefix, err)
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	c := &runningCache{Interface: cached, ctx: ctx, began: time.Now(), filled: make(chan struct{})}
	c.stop = func() {
		c.calls.Wait()
		cancel()
		destroy()
	}
	go func() {
		if wait.PollUntilContextCancel(ctx, 10*time.Millisecond, false, func(ctx context.Context) (filled bool, err error) {
			if filled = c.ReadinessCheck() == nil; filled {
				c.since, err = c.GetCurrentResourceVersion(ctx)
			}
			return filled, err
		}) == nil {
			close(c.filled)
		}
	}()
	return c
}

func (c *runningCache) await(ctx context.Context, patience time.Duration) (since uint64, filled bool) {
	select {
	case <-c.filled:
	case <-time.After(patience - time.Since(c.began)):
	case <-ctx.Done():
	}
	if !supervise.Closed(c.filled) {
		return 0, false
	}
	return c.since, true
}
