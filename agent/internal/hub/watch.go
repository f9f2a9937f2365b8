package hub

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"skerry/internal/supervise"
)

// watcher is one client's list or watch. Hub.mu guards its queue.
type watcher struct {
	matches func(object) bool
	queue   []watch.Event
	queued  supervise.Trigger
}

func (w *watcher) send(kind watch.EventType, o runtime.Object) {
	w.queue = append(w.queue, watch.Event{Type: kind, Object: o})
	w.queued.Fire()
}

func (w *watcher) notify(previous, next object) {
	was, is := previous != nil && w.matches(previous), next != nil && w.matches(next)
	if was && is && previous.GetUID() == next.GetUID() {
		w.send(watch.Modified, next)
		return
	}
	if was {
		w.send(watch.Deleted, previous)
	}
	if is {
		w.send(watch.Added, next)
	}
}

// resolve finds the source for a request, and the part of it that is wanted.
// Several components watch parts of these resources, and share one watch on all.
func resolve(info *request.RequestInfo, options metav1.ListOptions) (source, func(object) bool, error) {
	s := source{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	if !slices.Contains([]string{"nodes", "services", "endpointslices"}, info.Resource) {
		s.Namespace, s.Fields, s.Labels = info.Namespace, options.FieldSelector, options.LabelSelector
		return s, func(object) bool { return true }, nil
	}
	byLabel, err := labels.Parse(options.LabelSelector)
	if err != nil {
		return s, nil, err
	}
	byField, err := fields.ParseSelector(options.FieldSelector)
	return s, func(o object) bool {
		set := fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()}
		if service, ok := o.(*corev1.Service); ok {
			set["spec.clusterIP"], set["spec.type"] = service.Spec.ClusterIP, string(service.Spec.Type)
		}
		return (info.Namespace == "" || info.Namespace == o.GetNamespace()) && byLabel.Matches(labels.Set(o.GetLabels())) && byField.Matches(set)
	}, err
}

func (h *Hub) serveCollection(w http.ResponseWriter, r *http.Request, info *request.RequestInfo) {
	var options metav1.ListOptions
	if err := scheme.ParameterCodec.DecodeParameters(r.URL.Query(), corev1.SchemeGroupVersion, &options); err != nil {
		replyError(err).write(w)
		return
	}
	s, matches, err := resolve(info, options)
	if err != nil {
		replyError(err).write(w)
		return
	}
	client := &watcher{matches: matches, queued: supervise.NewTrigger()}
	h.mu.Lock()
	c := h.collection(s)
	c.watchers[client] = true // which also keeps the collection while the client waits
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(c.watchers, client)
		c.lastUsed = time.Now()
		h.tidy.Fire()
	}()

	select {
	case <-c.listed:
	case <-r.Context().Done():
		return
	}
	if whole := h.begin(c, client, options); whole != nil {
		whole.write(w)
		return
	}
	h.stream(w, r, client)
}

// begin queues a watch's first events, or returns the whole reply.
func (h *Hub) begin(c *collection, client *watcher, options metav1.ListOptions) *reply {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.failure != nil {
		return replyError(c.failure)
	}
	client.queue = nil
	var items []runtime.Object
	for _, name := range slices.Sorted(maps.Keys(c.shown)) {
		if client.matches(c.shown[name]) && !c.withheld[name] {
			items = append(items, c.shown[name])
		}
	}
	serial := strconv.Itoa(c.serial)
	streamsList := options.SendInitialEvents != nil && *options.SendInitialEvents
	switch {
	case !options.Watch:
		list := c.emptyList.DeepCopyObject()
		list.(metav1.ListInterface).SetResourceVersion(serial)
		if err := meta.SetList(list, items); err != nil {
			return replyError(err)
		}
		return replyWith(http.StatusOK, list)
	case streamsList, options.ResourceVersion == "", options.ResourceVersion == "0":
		for _, item := range items {
			client.send(watch.Added, item)
		}
	case options.ResourceVersion != serial:
		// The hub keeps no history, and listing it again is cheap.
		return replyError(apierrors.NewResourceExpired("too old resource version"))
	}
	if streamsList {
		end, err := c.bookmark(serial)
		if err != nil {
			return replyError(err)
		}
		client.send(watch.Bookmark, end)
	}
	return nil
}

func (c *collection) bookmark(version string) (object, error) {
	kind := c.emptyList.GetObjectKind().GroupVersionKind()
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	empty, err := scheme.Scheme.New(kind)
	if err != nil {
		return nil, err
	}
	end, err := adopt(empty)
	if err == nil {
		end.SetResourceVersion(version)
		end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	}
	return end, err
}

// stream ignores the timeout that clients ask for. On loopback it guards against nothing.
func (h *Hub) stream(w http.ResponseWriter, r *http.Request, client *watcher) {
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	frames := format().StreamSerializer
	encoder := streaming.NewEncoder(frames.NewFrameWriter(w), frames.Serializer)
	for http.NewResponseController(w).Flush() == nil {
		select {
		case <-client.queued:
		case <-r.Context().Done():
			return
		}
		h.mu.Lock()
		events := client.queue
		client.queue = nil
		h.mu.Unlock()
		for _, event := range events {
			if encoder.Encode(&metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Raw: encode(event.Object)}}) != nil {
				return
			}
		}
	}
}
