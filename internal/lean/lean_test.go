package lean

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// meter counts the bytes of bodies on the link.
type meter struct {
	http.RoundTripper
	bytes atomic.Int64
}

func (m *meter) Write(p []byte) (int, error) {
	m.bytes.Add(int64(len(p)))
	return len(p), nil
}

func (m *meter) RoundTrip(req *http.Request) (*http.Response, error) {
	m.bytes.Add(req.ContentLength)
	resp, err := m.RoundTripper.RoundTrip(req)
	if err == nil {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.TeeReader(resp.Body, m), resp.Body}
	}
	return resp, err
}

// connect puts both sides between a real client and api.
func connect(t *testing.T, api http.HandlerFunc) (kubernetes.Interface, *meter) {
	server := httptest.NewUnstartedServer(Handler(api))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	link := &meter{RoundTripper: server.Client().Transport}
	config := &rest.Config{Host: server.URL, QPS: -1, Transport: &Transport{Next: link}}
	config.ContentType = runtime.ContentTypeProtobuf
	return kubernetes.NewForConfigOrDie(config), link
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRenewals(t *testing.T) {
	stored := &coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: "edge", ResourceVersion: "1"},
	}
	client, link := connect(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		next := decodeLease(body)
		if r.Method == http.MethodPatch {
			next = stored.DeepCopy()
			_ = json.Unmarshal(body, next)
		}
		if next.ResourceVersion != stored.ResourceVersion {
			w.WriteHeader(http.StatusConflict)
			return
		}
		stored, next.ResourceVersion = next, next.ResourceVersion+"0"
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_ = codec().Encode(stored, w)
	})
	lease := stored.DeepCopy()
	write := func(what string, wantShort bool) {
		t.Helper()
		at := metav1.NewMicroTime(time.UnixMicro(rand.Int64N(1 << 52)))
		lease.Spec.RenewTime = &at
		link.bytes.Store(0)
		var err error
		lease, err = client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Update(t.Context(), lease, metav1.UpdateOptions{})
		must(t, err)
		if short := link.bytes.Load() == 0; short != wantShort {
			t.Errorf("%s: its bodies took %d bytes", what, link.bytes.Load())
		}
		if !stored.Spec.RenewTime.Equal(&at) || lease.String() != stored.String() {
			t.Errorf("%s at %v: the server has %v, and the client %v", what, at, stored, lease)
		}
	}
	write("the first", false)
	write("a renewal", true)
	write("another", true)
	lease.Spec.HolderIdentity = new("other")
	write("a new holder", false)
	write("its renewal", true)

	stored.ResourceVersion = "7"
	if _, err := client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Update(t.Context(), lease, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
		t.Fatalf("renewing a lease that another has changed: %v", err)
	}
	lease = stored.DeepCopy()
	write("after a failure", false)
}

func TestAServerThatTakesNoOfferGetsWholeLeases(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_, _ = w.Write(body)
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL, Transport: &Transport{Next: server.Client().Transport}}
	config.ContentType = runtime.ContentTypeProtobuf
	leases := kubernetes.NewForConfigOrDie(config).CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "edge"}}
	for second := range int64(3) {
		lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Unix(second+1, 0)))
		got, err := leases.Update(t.Context(), lease, metav1.UpdateOptions{})
		if err != nil || !got.Spec.RenewTime.Equal(lease.Spec.RenewTime) {
			t.Fatalf("renewal %d: got %v: %v", second, got, err)
		}
	}
}

func TestHugeAnswersAreRefused(t *testing.T) {
	client, _ := connect(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxObjectBytes+1)) })
	_, err := client.CoreV1().Nodes().PatchStatus(t.Context(), "edge", []byte("{}"))
	if err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("inflating a huge Node: %v", err)
	}

	w := &thinner{ResponseWriter: httptest.NewRecorder()}
	w.Header().Set("Content-Type", protobufWatch)
	if _, err := w.Write([]byte("\xff\xff\xff\xff")); err == nil {
		t.Error("the server waits for an event of 4 GiB")
	}
}

func FuzzRenewal(f *testing.F) {
	for _, seed := range []string{"", "12 1700000000000000", `1","name":"x 5`, "1 -9223372036854775808", "1 x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		r := httptest.NewRequest(http.MethodPut, "/", nil)
		r.Header.Set(renewalHeader, header)
		serveRenewal(httptest.NewRecorder(), r, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			var patch map[string]map[string]any
			if err := json.NewDecoder(r.Body).Decode(&patch); err != nil || len(patch) != 2 || len(patch["metadata"]) != 1 || len(patch["spec"]) != 1 {
				t.Errorf("the patch is %v: %v", patch, err)
			}
		}))
	})
}

// send writes an event as the API server does.
func send(w http.ResponseWriter, kind watch.EventType, o runtime.Object) {
	w.Header().Set("Content-Type", protobufWatch)
	raw, _ := runtime.Encode(codec(), o)
	_ = streaming.NewEncoder(protobuf.LengthDelimitedFramer.NewFrameWriter(w), protobuf.NewRawSerializer(nil, nil)).
		Encode(&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: raw}})
	w.(http.Flusher).Flush()
}

func TestOnlyNodesAreCompressed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(size int) string {
		var b strings.Builder
		for b.Len() < size {
			b.WriteString(strconv.Itoa(random.Int()))
		}
		return b.String()
	}
	typical := text(3000)
	notes := []string{typical, typical, "", text(100_000), text(window), typical, typical}
	for kind, compressed := range map[string]bool{"Node": true, "Secret": false} {
		next := make(chan string)
		client, link := connect(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", protobufWatch)
			w.(http.Flusher).Flush()
			for note := range next {
				meta := metav1.ObjectMeta{Annotations: map[string]string{"note": note}}
				send(w, watch.Modified, map[string]runtime.Object{
					"Node":   &corev1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}, ObjectMeta: meta},
					"Secret": &corev1.Secret{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}, ObjectMeta: meta},
				}[kind])
			}
		})
		events, err := client.CoreV1().RESTClient().Get().Resource(strings.ToLower(kind)+"s").Param("watch", "true").Watch(t.Context())
		must(t, err)
		var last int64
		for i, note := range notes { // each must arrive before the next is sent
			link.bytes.Store(0)
			next <- note
			if o, ok := (<-events.ResultChan()).Object.(metav1.Object); !ok || o.GetAnnotations()["note"] != note {
				t.Errorf("%s %d arrived changed", kind, i)
			}
			last = link.bytes.Load()
		}
		close(next)
		if event, more := <-events.ResultChan(); more {
			t.Errorf("the watch ended with %v", event)
		}
		if small := last < int64(len(typical))/10; small != compressed {
			t.Errorf("a repeated %s took %d bytes", kind, last)
		}
	}
}

func TestBookmarks(t *testing.T) {
	for query, want := range map[string][]string{
		// The first, the fourth after that, the change, the fourth after that, and the last.
		"":                        {"1", "5", "6", "10", "12"},
		"&sendInitialEvents=true": {"1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, w := httptest.NewRequest(http.MethodGet, "/api/v1/pods?watch=true"+query, nil), notifier{httptest.NewRecorder()}
			r.Header.Set(offerHeader, version)
			Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				for minute := 1; minute <= 12; minute++ {
					time.Sleep(time.Minute)
					kind := cmp.Or(map[int]watch.EventType{6: watch.Modified}[minute], watch.Bookmark)
					send(w, kind, &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{ResourceVersion: strconv.Itoa(minute)}})
				}
			})).ServeHTTP(w, r)

			var got []string
			frames, frame := protobuf.LengthDelimitedFramer.NewFrameReader(io.NopCloser(bytes.NewReader(w.Body.Bytes()))), make([]byte, 1000)
			for size, err := frames.Read(frame); err == nil; size, err = frames.Read(frame) {
				var event metav1.WatchEvent
				must(t, event.Unmarshal(frame[:size]))
				pod, err := runtime.Decode(codec(), event.Object.Raw)
				must(t, err)
				got = append(got, pod.(*corev1.Pod).ResourceVersion)
			}
			if !slices.Equal(got, want) {
				t.Errorf("with %q, got %v, want %v", query, got, want)
			}
		})
	}
}

type notifier struct{ *httptest.ResponseRecorder }

func (notifier) CloseNotify() <-chan bool { return nil }
