package hub

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"skerry/internal/log"
	"skerry/internal/supervise"
)

// follow keeps a collection up to date. It lists only when it must: a watch
// that resumes costs a slow link next to nothing.
func (h *Hub) follow(ctx context.Context, c *collection) {
	// The server may refuse a Secret for a moment, until it has seen the pod.
	backoff := supervise.Backoff{Min: 50 * time.Millisecond, Max: 30 * time.Second}
	for {
		session, err := h.Connect(ctx)
		if err != nil {
			return
		}
		began, from := time.Now(), h.versionReached(c)
		log.Debugf("Watching %v ended: %v", c.source, h.sync(ctx, c, session))
		// A server under load ends the watches that lag. Pausing longer each time would leave them further behind.
		if reached := h.versionReached(c); time.Since(began) > time.Minute || from != "" && reached != "" && reached != from {
			backoff.Reset()
		}
		select {
		case <-time.After(backoff.Next()):
		case <-session.Done():
			backoff.Reset()
		case <-ctx.Done():
			return
		}
	}
}

// versionReached is empty while a collection must be listed.
func (h *Hub) versionReached(c *collection) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return c.version
}

func (h *Hub) sync(ctx context.Context, c *collection, session Session) error {
	client, err := restClient(session, c.Group, c.Version)
	if err != nil {
		return err
	}
	get := func(options metav1.ListOptions) *rest.Request {
		options.FieldSelector, options.LabelSelector = c.Fields, c.Labels
		return client.Get().NamespaceIfScoped(c.Namespace, c.Namespace != "").Resource(c.Resource).VersionedParams(&options, scheme.ParameterCodec)
	}
	h.mu.Lock()
	version, resumable := c.version, c.version != "" && c.epoch == session.Epoch()
	h.mu.Unlock()
	if !resumable {
		list, err := get(metav1.ListOptions{}).Do(ctx).Get()
		if version, err = h.replace(c, list, err, session.Epoch()); err != nil {
			return err
		}
	}
	events, err := get(metav1.ListOptions{Watch: true, ResourceVersion: version, AllowWatchBookmarks: true}).Watch(ctx)
	if err == nil {
		err = h.consume(c, events)
	}
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		h.mu.Lock()
		c.version = ""
		h.mu.Unlock()
	}
	return err
}

func restClient(session Session, group, version string) (*rest.RESTClient, error) {
	config := &rest.Config{Host: "https://server", APIPath: "/apis", QPS: -1, UserAgent: "skerry-hub"}
	if group == "" {
		config.APIPath = "/api"
	}
	config.GroupVersion = &schema.GroupVersion{Group: group, Version: version}
	config.ContentType, config.NegotiatedSerializer = runtime.ContentTypeProtobuf, scheme.Codecs.WithoutConversion()
	return rest.RESTClientForConfigAndClient(config, &http.Client{Transport: session})
}

// replace makes a collection equal to a list. It goes by content, not by
// version, so it also follows a server that has gone back in time.
func (h *Hub) replace(c *collection, list runtime.Object, failure error, epoch string) (version string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if failure != nil {
		if apierrors.IsNotFound(failure) && c.emptyList == nil {
			c.markListed(nil, failure)
		}
		return "", failure
	}
	objects := map[string]object{}
	err = meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
		o, err := adopt(item)
		if err == nil {
			objects[nameOf(o.GetNamespace(), o.GetName())] = o
		}
		return err
	})
	if err := errors.Join(err, meta.SetList(list, nil), setKind(list)); err != nil {
		return "", err
	}
	for name := range c.objects {
		if objects[name] == nil {
			h.apply(c, name, nil)
		}
	}
	for name, o := range objects {
		h.apply(c, name, o)
	}
	if c.emptyList == nil {
		h.changed()
	}
	c.version, c.epoch = list.(metav1.ListInterface).GetResourceVersion(), epoch
	c.markListed(list, nil)
	if c == h.pods {
		h.start()
	}
	return c.version, nil
}

func (h *Hub) consume(c *collection, events watch.Interface) error {
	defer events.Stop()
	for event := range events.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		o, err := adopt(event.Object)
		if err != nil {
			return err
		}
		h.mu.Lock()
		c.version = o.GetResourceVersion()
		switch name := nameOf(o.GetNamespace(), o.GetName()); event.Type {
		case watch.Added, watch.Modified:
			h.apply(c, name, o)
		case watch.Deleted:
			h.apply(c, name, nil)
		}
		h.mu.Unlock()
	}
	return nil
}
