package hub

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"skerry/internal/supervise"
)

// patience is how long a request that the hub could answer waits for a server
// whose link may have died unnoticed.
const patience = 5 * time.Second

// maxRequestBytes is what the API server takes.
const maxRequestBytes = 3 << 20

// exchange is the hub's part in one kind of request. Its functions run under
// Hub.mu, and any may be nil.
type exchange struct {
	// first may answer in the server's place.
	first func() *reply
	// send may give the server another body than the client's.
	send func() []byte
	// instead may answer when the server does not.
	instead func() *reply
	// keep sees what the server returned, which is nil if it has no such object.
	keep func(object)
	// kept may answer in place of an object that keep has seen.
	kept func() *reply
}

func (h *Hub) exchangeFor(info *request.RequestInfo, contentType string, body []byte) exchange {
	ref := Ref{info.Resource, info.Namespace, info.Name}
	switch info.Verb + " " + path.Join(info.Resource, info.Subresource) {
	case "create serviceaccounts/token":
		return h.tokenExchange(ref, body)
	case "get pods", "get pods/status":
		return h.getPodExchange(ref)
	case "patch pods/status":
		return h.podStatusExchange(ref, body)
	case "create nodes":
		return exchange{first: func() *reply {
			h.kubeletSeen = true
			if h.session != nil || h.nodes.shown[h.Node] == nil {
				return nil
			}
			return replyError(apierrors.NewAlreadyExists(schema.GroupResource{Resource: "nodes"}, h.Node))
		}}
	case "get nodes":
		return exchange{instead: func() *reply { return found(h.nodes.shown[ref.Name]) }}
	case "patch nodes", "patch nodes/status":
		return exchange{
			first: func() *reply { return h.patchLocalNode(ref, contentType, body) },
			keep:  func(node object) { h.noteNodeReport(node, body) },
		}
	case "create csinodes", "update csinodes", "patch csinodes":
		return exchange{
			// A driver that restarts takes itself out and puts itself back, which
			// ends as the server has it. Waiting would block every other driver.
			first: func() *reply {
				if written, _ := decode(body); h.session == nil && info.Verb == "update" {
					return found(written)
				}
				return nil
			},
			keep: func(o object) { h.remember(Ref{ref.Resource, "", h.Node}, o) },
		}
	case "create pods", "delete pods":
		return exchange{first: h.refuseOffline}
	}
	if info.Verb == "get" && info.Subresource == "" && slices.Contains(rememberedResources(), info.Resource) {
		return exchange{keep: func(o object) { h.remember(ref, o) }, instead: func() *reply {
			if known := found(h.lookup(ref)); known != nil || ref.Resource == "csinodes" {
				return known
			}
			return h.refuseOffline()
		}}
	}
	return exchange{}
}

// refuseOffline is for requests that the kubelet makes from a loop that serves
// all pods. They must not wait, and it repeats them by itself.
func (h *Hub) refuseOffline() *reply {
	if h.session != nil {
		return nil
	}
	return replyError(apierrors.NewServiceUnavailable("no server is in reach"))
}

// rememberedResources are those that a kubelet reads by name to start a pod.
func rememberedResources() []string {
	return []string{
		"csinodes", "persistentvolumeclaims", "persistentvolumes", "volumeattachments",
		"resourceclaims", "serviceaccounts", "secrets", "configmaps",
	}
}

func found(o object) *reply {
	if o == nil {
		return nil
	}
	return replyWith(http.StatusOK, o)
}

func (h *Hub) lookup(ref Ref) object {
	if c := h.collections[byName(ref)]; c != nil && c.emptyList != nil {
		return c.shown[nameOf(ref.Namespace, ref.Name)]
	}
	return h.remembered[ref]
}

func (h *Hub) remember(ref Ref, o object) {
	if sameContent(h.remembered[ref], o) {
		return
	}
	if h.remembered[ref] = o; o == nil {
		delete(h.remembered, ref)
	}
	h.changed()
	h.tidy.Fire()
}

func (h *Hub) serveObject(w http.ResponseWriter, r *http.Request, info *request.RequestInfo) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		replyError(apierrors.NewRequestEntityTooLargeError(fmt.Sprint("limit is ", maxRequestBytes))).write(w)
	}
	if err != nil {
		return
	}
	x := h.exchangeFor(info, r.Header.Get("Content-Type"), body)
	answer := h.persist(r, body, x)
	if answer == nil {
		return
	}
	if info.Resource == "persistentvolumes" && h.Mounting != nil {
		if volume, _ := decode(answer.body); volume != nil {
			h.Mounting(volume.(*corev1.PersistentVolume))
		}
	}
	// The kubelet acts on a pod's end only once the disk knows of it.
	h.flushIfUrgent()
	answer.write(w)
}

// persist returns nil only if the client gives up.
func (h *Hub) persist(r *http.Request, body []byte, x exchange) *reply {
	backoff := supervise.Backoff{Min: 20 * time.Millisecond, Max: 250 * time.Millisecond}
	for {
		h.mu.Lock()
		linkChanged := h.linkChanged
		h.mu.Unlock()
		if answer := h.attempt(r, body, x); answer != nil {
			return answer
		}
		select {
		case <-time.After(backoff.Next()):
		case <-linkChanged:
		case <-r.Context().Done():
			return nil
		}
	}
}

// attempt returns nil if nobody can answer yet.
func (h *Hub) attempt(r *http.Request, body []byte, x exchange) *reply {
	locked := func(answer func() *reply) *reply {
		if answer == nil {
			return nil
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		return answer()
	}
	if answer := locked(x.first); answer != nil {
		return answer
	}
	h.mu.Lock()
	session := h.session
	if x.send != nil {
		body = x.send()
	}
	h.mu.Unlock()
	if session == nil {
		return locked(x.instead)
	}

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	answers := make(chan *reply, 1)
	go func() { answers <- roundTrip(ctx, session, r, body) }()
	var answer *reply
	select {
	case answer = <-answers:
	case <-time.After(patience):
		if local := locked(x.instead); local != nil {
			return local
		}
		answer = <-answers
	}
	if answer == nil || answer.code >= http.StatusInternalServerError {
		return cmp.Or(locked(x.instead), answer)
	}
	if x.keep != nil {
		// An error's body is no object, and so decodes to nil.
		if o, _ := decode(answer.body); o != nil || answer.code == http.StatusNotFound {
			locked(func() *reply { x.keep(o); return nil })
			if o != nil {
				return cmp.Or(locked(x.kept), answer)
			}
		}
	}
	return answer
}

// roundTrip returns nil if the connection fails.
func roundTrip(ctx context.Context, session Session, r *http.Request, body []byte) *reply {
	req, err := http.NewRequestWithContext(ctx, r.Method, r.URL.String(), bytes.NewReader(body))
	if err != nil {
		return replyError(err)
	}
	for _, name := range []string{"Accept", "Content-Type", "User-Agent"} {
		if value := r.Header.Get(name); value != "" {
			req.Header.Set(name, value)
		}
	}
	resp, err := session.RoundTrip(req)
	if err != nil {
		return nil
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(resp.Body); err != nil {
		return nil
	}
	return &reply{resp.StatusCode, resp.Header, body}
}
