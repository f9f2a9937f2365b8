package history

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

const (
	clients, watchers = 6, 3
	requestTimeout    = 2 * time.Second
	// meanPause leaves the servers some CPU to recover with.
	meanPause = 40 * time.Millisecond
	label     = "history"
)

// Few keys make for many conflicts.
var keys = []string{"a", "b", "c", "d"}

// Traffic reads, writes and watches ConfigMaps in the default namespace, and records it.
type Traffic struct {
	servers []rest.Interface
	began   time.Time
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex // guards the rest
	history History
	values  int
	resumed bool
	// written is the last revision written through each server, and watched the last that each watcher reached.
	written, watched []int64
}

// Start starts clients of each server's core API.
func Start(ctx context.Context, seed uint64, servers []rest.Interface) *Traffic {
	t := &Traffic{servers: servers, began: time.Now(), written: make([]int64, len(servers)), watched: make([]int64, watchers)}
	ctx, t.stop = context.WithCancel(ctx)
	for i := range clients + watchers {
		random := rand.New(rand.NewPCG(seed, uint64(1+i)))
		t.running.Go(func() {
			for pause(ctx, random) {
				if i < watchers {
					t.watch(ctx, i, random)
				} else {
					// Staying with one server keeps a lost one from holding up every client.
					t.act(ctx, i%len(servers), random)
				}
			}
		})
	}
	return t
}

func pause(ctx context.Context, random *rand.Rand) bool {
	time.Sleep(time.Duration(random.Int64N(int64(2 * meanPause))))
	return ctx.Err() == nil
}

// Progress returns a check that passes once each server has taken a new write,
// and each watcher has got as far.
func (t *Traffic) Progress() func() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	mark := slices.Max(t.written)
	return func() error {
		t.mu.Lock()
		defer t.mu.Unlock()
		if min(slices.Min(t.written), slices.Min(t.watched)) <= mark {
			return fmt.Errorf("the servers have written %v and the watchers seen %v, want all above %d", t.written, t.watched, mark)
		}
		return nil
	}
}

// Resumed fails until some watch has been resumed, and has gone on.
func (t *Traffic) Resumed() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.resumed {
		return errors.New("none has been")
	}
	return nil
}

// Finish stops the clients and reads every key. It may be called again if that fails.
func (t *Traffic) Finish(ctx context.Context) (History, error) {
	t.stop()
	t.running.Wait()
	_, err := t.list(ctx, 0)
	return t.history, err
}

// act lists, or reads a key and mostly writes it too.
func (t *Traffic) act(ctx context.Context, server int, random *rand.Rand) {
	key, choice := keys[random.IntN(len(keys))], random.IntN(10)
	if choice == 0 {
		_, _ = t.list(ctx, server) // a failed read says nothing
		return
	}
	current, err := t.get(ctx, server, key)
	if err == nil && choice > 2 {
		t.write(ctx, server, key, current.Revision, choice == 3 && current.Revision != 0)
	}
}

// request is never sent twice, which would make one write look like two.
func (t *Traffic) request(server int, verb string) *rest.Request {
	return t.servers[server].Verb(verb).Namespace(metav1.NamespaceDefault).Resource("configmaps").MaxRetries(0).Timeout(requestTimeout)
}

func (t *Traffic) now() time.Duration { return time.Since(t.began) }

func (t *Traffic) record(op Operation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	op.Return = t.now()
	t.history.Operations = append(t.history.Operations, op)
}

func (t *Traffic) get(ctx context.Context, server int, key string) (Version, error) {
	var object corev1.ConfigMap
	call := t.now()
	if err := t.request(server, "GET").Name(key).Do(ctx).Into(&object); err != nil && !apierrors.IsNotFound(err) {
		return Version{}, err
	}
	t.record(Operation{Kind: Read, Key: key, Version: versionOf(&object), Call: call})
	return versionOf(&object), nil
}

func (t *Traffic) list(ctx context.Context, server int) (Watch, error) {
	var list corev1.ConfigMapList
	call := t.now()
	if err := t.request(server, "GET").Param("labelSelector", label).Do(ctx).Into(&list); err != nil {
		return Watch{}, err
	}
	w := Watch{From: revisionOf(list.ResourceVersion), Listed: map[string]Version{}}
	for _, object := range list.Items {
		w.Listed[object.Name] = versionOf(&object)
	}
	for _, key := range keys {
		t.record(Operation{Kind: Read, Key: key, Version: w.Listed[key], Call: call})
	}
	return w, nil
}

func (t *Traffic) write(ctx context.Context, server int, key string, replaces int64, deletes bool) {
	op := Operation{Kind: Unknown, Key: key, Replaces: replaces, Call: t.now()}
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: key, Labels: map[string]string{label: ""}}}
	var err error
	if deletes {
		err = t.request(server, "DELETE").Name(key).Body(metav1.NewRVDeletionPrecondition(fmt.Sprint(replaces))).Do(ctx).Error()
	} else {
		op.Value = t.newValue()
		object.Data = map[string]string{"value": op.Value}
		request := t.request(server, "POST")
		if replaces != 0 {
			request, object.ResourceVersion = t.request(server, "PUT").Name(key), fmt.Sprint(replaces)
		}
		err = request.Body(object).Do(ctx).Into(object)
	}
	switch {
	case err == nil:
		op.Kind, op.Revision = Written, revisionOf(object.ResourceVersion)
		t.mu.Lock()
		t.written[server] = max(t.written[server], op.Revision)
		t.mu.Unlock()
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err), apierrors.IsNotFound(err):
		op.Kind = Refused
	}
	t.record(op)
}

func (t *Traffic) newValue() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.values++
	return fmt.Sprint("v", t.values)
}

// watch lists, then resumes on one server after another until it must list again.
func (t *Traffic) watch(ctx context.Context, watcher int, random *rand.Rand) {
	w, err := t.list(ctx, random.IntN(len(t.servers)))
	if err != nil {
		return
	}
	for !apierrors.IsResourceExpired(err) && pause(ctx, random) {
		err = t.follow(ctx, watcher, random.IntN(len(t.servers)), &w)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.history.Watches = append(t.history.Watches, w)
}

func (t *Traffic) follow(ctx context.Context, watcher, server int, w *Watch) error {
	// A server sends a bookmark 2 s before it ends a watch.
	const length = 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	stream, err := t.request(server, "GET").Timeout(length).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("labelSelector", label).Param("resourceVersion", fmt.Sprint(w.reached())).Watch(ctx)
	if err != nil {
		return err
	}
	defer stream.Stop()
	resumed := len(w.Events) > 0
	for event := range stream.ResultChan() {
		object, ok := event.Object.(*corev1.ConfigMap)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		w.Events = append(w.Events, Event{Key: object.Name, Version: versionOf(object), Deleted: event.Type == watch.Deleted})
		if event.Type != watch.Bookmark {
			t.mu.Lock()
			t.watched[watcher], t.resumed = w.reached(), t.resumed || resumed
			t.mu.Unlock()
		}
	}
	return nil
}

func versionOf(object *corev1.ConfigMap) Version {
	return Version{revisionOf(object.ResourceVersion), object.Data["value"]}
}

func revisionOf(resourceVersion string) int64 {
	revision, _ := strconv.ParseInt(resourceVersion, 10, 64) // zero, for an object that is not there
	return revision
}
