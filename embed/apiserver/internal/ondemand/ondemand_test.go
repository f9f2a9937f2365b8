package ondemand

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
)

// counter stands for the store or for a cache, at version 100.
type counter struct {
	storage.Interface
	lists, watches, bookmarked int
}

func (*counter) Versioner() storage.Versioner                              { return storage.APIObjectVersioner{} }
func (*counter) ReadinessCheck() error                                     { return nil }
func (*counter) GetCurrentResourceVersion(context.Context) (uint64, error) { return 100, nil }

func (c *counter) GetList(context.Context, string, storage.ListOptions, runtime.Object) error {
	c.lists++
	return nil
}

func (c *counter) Watch(_ context.Context, _ string, options storage.ListOptions) (watch.Interface, error) {
	if c.watches++; options.ProgressNotify {
		c.bookmarked++
	}
	return nil, nil
}

func TestACacheRunsOnlyWhileItHasManyReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store, cache counter
		objects, stopped := int64(500), make(chan struct{}, 9)
		s := &Storage{
			Interface: &store, Usage: func(string) (int64, int64) { return objects, 1 },
			OpenCache: func() (storage.Interface, factory.DestroyFunc, error) {
				return &cache, func() { stopped <- struct{}{} }, nil
			},
		}
		expect := func(when string, inStore, inCache counter, stops int) {
			t.Helper()
			if synctest.Wait(); store != inStore || cache != inCache || len(stopped) != stops {
				t.Fatalf("%s: the store has served %+v, and the cache %+v with %d stops", when, store, cache, len(stopped))
			}
		}
		options := storage.ListOptions{Recursive: true, Predicate: storage.Everything, ResourceVersion: "100"}
		options.Predicate.AllowWatchBookmarks = true
		clients, leave := context.WithCancel(t.Context())
		for range 10 {
			_, _ = s.Watch(clients, "/a", options)
		}
		expect("with ten watches", counter{watches: 8, bookmarked: 8}, counter{watches: 2}, 0)
		options.ResourceVersion = "99"
		_, _ = s.Watch(clients, "/a", options)
		time.Sleep(time.Hour)
		expect("with one from before the cache", counter{watches: 9, bookmarked: 9}, counter{watches: 2}, 0)

		leave()
		time.Sleep(2 * demandPeriod)
		store, cache = counter{}, counter{}
		for range 10 {
			_ = s.GetList(t.Context(), "/a", options, nil)
			time.Sleep(demandPeriod / 3)
		}
		expect("with a list now and then", counter{lists: 10}, counter{}, 1)

		time.Sleep(demandPeriod)
		for range 10 {
			_ = s.GetList(t.Context(), "/a", options, nil)
		}
		expect("with many lists", counter{lists: 14}, counter{lists: 6}, 1)

		time.Sleep(3 * demandPeriod)
		objects = hugeList
		_ = s.GetList(t.Context(), "/a", options, nil)
		expect("with one huge list", counter{lists: 14}, counter{lists: 7}, 2)
		s.Close()
		expect("once closed", counter{lists: 14}, counter{lists: 7}, 3)
	})
}

// lifetimes keeps the context of each watch.
type lifetimes struct {
	counter
	last context.Context
}

func (l *lifetimes) Watch(ctx context.Context, _ string, _ storage.ListOptions) (watch.Interface, error) {
	l.last = ctx
	return nil, nil
}

func TestWatchesEndSoThatTheyCanMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store, cache lifetimes
		s := &Storage{Interface: &store, OpenCache: func() (storage.Interface, factory.DestroyFunc, error) { return &cache, func() {}, nil }}
		options := storage.ListOptions{Recursive: true, Predicate: storage.Everything}
		options.Predicate.AllowWatchBookmarks = true
		for _, options.ResourceVersion = range append(slices.Repeat([]string{"100"}, 10), "99") {
			_, _ = s.Watch(t.Context(), "/a", options)
		}
		time.Sleep(2 * untilBookmark)
		if store.last.Err() == nil || cache.last.Err() != nil {
			t.Errorf("the watch from before the cache has ended with %v, and the cache's with %v", store.last.Err(), cache.last.Err())
		}
		s.Close()
		if synctest.Wait(); cache.last.Err() == nil {
			t.Error("a watch outlives its cache")
		}
	})
}
