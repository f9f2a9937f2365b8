package hub

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"skerry/agent/internal/sealed"
)

// offlineHub has started, and has never had a server.
func offlineHub(t *testing.T, dir string) *Hub {
	h, err := New(Options{Node: "edge", Dir: sealed.Dir(dir), Uses: func(runtime.Object) []Ref { return nil }, Connect: func(ctx context.Context) (Session, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	must(t, err)
	t.Cleanup(h.stop)
	h.StartOffline()
	return h
}

func sampleCache() []byte {
	saved := func(o runtime.Object) []byte {
		_ = setKind(o)
		return encode(o)
	}
	blob, _ := snapshot{Collections: []savedCollection{{
		Source: source{Version: "v1", Resource: "pods", Fields: "spec.nodeName=edge"}, EmptyList: saved(&corev1.PodList{}),
		Objects: [][]byte{saved(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "b", UID: "1"}})},
	}, {
		Source: source{Version: "v1", Resource: "nodes"}, EmptyList: saved(&corev1.NodeList{}),
		Objects: [][]byte{saved(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "edge"}})},
	}}}.marshal()
	return blob
}

func FuzzCache(f *testing.F) {
	dir := f.TempDir()
	f.Add(sampleCache())
	f.Add(bytes.ReplaceAll(sampleCache(), []byte("\x12\x03Pod"), []byte("\x12\x03Pad")))
	f.Add(bytes.ReplaceAll(sampleCache(), []byte("nodes"), []byte("nodez")))
	f.Fuzz(func(t *testing.T, blob []byte) {
		h := offlineHub(t, dir)
		h.mu.Lock()
		err := h.load(blob)
		h.mu.Unlock()
		if pods := h.Pods(); err != nil && len(pods) > 0 {
			t.Errorf("a cache that was refused (%v) left %v", err, pods)
		}
	})
}

// ask soon gives up on a request that would wait for a server.
func ask(h *Hub, method string, target *url.URL, body []byte) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Millisecond)
	defer cancel()
	r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", bytes.NewReader(body)), httptest.NewRecorder()
	r.Method, r.URL = method, target
	h.ServeHTTP(w, r)
}

func FuzzRequest(f *testing.F) {
	f.Add("PATCH", "/api/v1/namespaces/a/pods/b/status", []byte(`{"metadata":{"uid":"1"},"status":{"phase":"Running"}}`))
	f.Add("PATCH", "/api/v1/nodes/edge/status", []byte(`{"status":{"addresses":[{"type":"InternalIP","address":"a"}]}}`))
	f.Add("GET", "/api/v1/nodes?watch=true&labelSelector=a%3Db&resourceVersion=1", []byte{})
	f.Add("POST", "/api/v1/namespaces/a/serviceaccounts/b/token", []byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"TokenRequest","spec":{"boundObjectRef":{"uid":"1"}}}`))
	f.Add("POST", "/api/v1/namespaces/a/serviceaccounts/b/token", []byte(`{"apiVersion":"v1","kind":"Pod"}`))
	f.Add("PUT", "/apis/storage.k8s.io/v1/csinodes/edge", []byte(`{"apiVersion":"storage.k8s.io/v1","kind":"CSINode"}`))
	cache := sampleCache()
	f.Fuzz(func(t *testing.T, method, target string, body []byte) {
		parsed, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		h := offlineHub(t, t.TempDir())
		h.mu.Lock()
		err = h.load(cache)
		h.mu.Unlock()
		must(t, err)
		ask(h, method, parsed, body)
		if pods := h.Pods(); len(pods) != 1 || pods[0].Name != "b" {
			t.Errorf("with no server, the pods became %v", pods)
		}
	})
}

func TestALargeRequestIsRefused(t *testing.T) {
	w := httptest.NewRecorder()
	offlineHub(t, t.TempDir()).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/api/v1/namespaces/a/pods", bytes.NewReader(make([]byte, maxRequestBytes+1))))
	if w.Code != http.StatusRequestEntityTooLarge {
		t.Errorf("got %d", w.Code)
	}
}
