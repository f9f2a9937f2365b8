package hub

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// source is what one watch on the server asks for.
type source struct{ Group, Version, Resource, Namespace, Fields, Labels string }

// collection is the hub's copy of a source.
type collection struct {
	source
	stop context.CancelFunc

	// objects are as the server has them, at version in its epoch.
	objects        map[string]object
	version, epoch string
	// emptyList has the list's type. It is nil until the source has been listed.
	emptyList runtime.Object
	listed    chan struct{} // closed once it has, or has failed for good
	failure   error

	// shown is what clients see, and serial counts its changes.
	shown  map[string]object
	serial int
	// withheld names the objects that clients are not told of yet.
	withheld map[string]bool
	watchers map[*watcher]bool
	lastUsed time.Time
}

// collection returns the copy of a source, and begins one if need be.
func (h *Hub) collection(s source) *collection {
	c := h.collections[s]
	if c == nil {
		c = &collection{
			source: s, objects: map[string]object{}, listed: make(chan struct{}),
			shown: map[string]object{}, serial: 1, withheld: map[string]bool{}, watchers: map[*watcher]bool{},
		}
		var ctx context.Context
		ctx, c.stop = context.WithCancel(h.ctx)
		h.collections[s] = c
		go h.follow(ctx, c)
	}
	c.lastUsed = time.Now()
	return c
}

func (c *collection) markListed(emptyList runtime.Object, failure error) {
	if c.emptyList == nil && c.failure == nil {
		close(c.listed)
	}
	c.emptyList, c.failure = emptyList, failure
}

// apply takes in a change from the server. next is nil for a deletion.
func (h *Hub) apply(c *collection, name string, next object) {
	if node, ok := next.(*corev1.Node); ok && name != h.Node {
		node.Status.Images = nil // most of a Node, and of no use to another
	}
	previous := c.objects[name]
	if next == nil {
		delete(c.objects, name)
	} else {
		c.objects[name] = next
	}
	changed := !sameContent(withoutHeartbeat(previous), withoutHeartbeat(next))
	if changed {
		h.changed()
	}
	switch c.Resource {
	case "pods":
		h.podChanged(previous, next)
	case "nodes":
		if name == h.Node && h.catchingUp() {
			h.push.Fire()
		}
	case "secrets", "configmaps":
		if changed && h.catchingUp() {
			h.remount(Ref{c.Resource, c.Namespace, c.onlyName()})
		}
	}
	h.show(c, name)
}

func withoutHeartbeat(o object) object {
	node, ok := o.(*corev1.Node)
	if !ok {
		return o
	}
	node = clone(node)
	for i := range node.Status.Conditions {
		node.Status.Conditions[i].LastHeartbeatTime.Reset()
	}
	return node
}

// view adds what the node knows better than the server's last word.
func (h *Hub) view(o object) object {
	switch typed := o.(type) {
	case *corev1.Pod:
		return h.withLocalStatus(typed)
	case *corev1.Node:
		if typed.Name == h.Node {
			return h.ownNode(typed)
		}
	case *corev1.Service:
		return h.withOwnAddresses(typed)
	case *discoveryv1.EndpointSlice:
		return h.withLocalReadiness(typed)
	}
	return o
}

// show tells clients if an object now looks different.
func (h *Hub) show(c *collection, name string) {
	previous, next := c.shown[name], h.view(c.objects[name])
	if sameContent(previous, next) {
		return
	}
	if previous != nil && next != nil && previous.GetResourceVersion() == next.GetResourceVersion() {
		// Informers take an update with the same version for a mere resync.
		next = clone(next)
		next.SetResourceVersion(strconv.FormatUint(versionOf(next)+1, 10))
	}
	if next == nil {
		delete(c.shown, name)
	} else {
		c.shown[name] = next
	}
	c.serial++
	for w := range c.watchers {
		if !c.withheld[name] {
			w.notify(previous, next)
		}
	}
	if c == h.pods && (h.session == nil || h.catchingUp()) && isReady(previous) != isReady(next) {
		h.showEndpoints()
	}
}

func versionOf(o object) uint64 {
	version, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64) // Kubernetes promises a number
	return version
}
