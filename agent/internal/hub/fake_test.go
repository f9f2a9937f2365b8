package hub

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/agent/internal/sealed"
)

// fakeServer lists and watches from a history that tests can roll back.
type fakeServer struct {
	*httptest.Server

	mu      sync.Mutex
	history []change
	epoch   int
	lists   int
	session *fakeSession
	// ahead is how far its clock is from the truth, and tokenLife is in seconds.
	ahead, tokenLife atomic.Int64
	// overloaded ends each watch after one event.
	overloaded atomic.Bool
}

type change struct {
	resource string
	watch.Event
}

func newFakeServer(t *testing.T) *fakeServer {
	s := &fakeServer{}
	s.Server = httptest.NewServer(s)
	t.Cleanup(func() {
		s.setLink(false)
		s.Close()
	})
	return s
}

func (s *fakeServer) now() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) }

func (s *fakeServer) record(resource string, kind watch.EventType, o object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	_ = setKind(o)
	s.history = append(s.history, change{resource, watch.Event{Type: kind, Object: o}})
}

func (s *fakeServer) state(resource string) (objects map[string]object, version int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects = map[string]object{}
	for _, c := range s.history {
		if o := c.Object.(object); c.resource == resource && c.Type == watch.Deleted {
			delete(objects, o.GetName())
		} else if c.resource == resource {
			objects[o.GetName()] = o
		}
	}
	return objects, len(s.history)
}

func (s *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	resource := path.Base(r.URL.Path)
	if resource == "token" {
		// Each is new, and without a tokenLife has already expired.
		life := s.tokenLife.Load()
		token := &authenticationv1.TokenRequest{
			Spec:   authenticationv1.TokenRequestSpec{ExpirationSeconds: &life},
			Status: authenticationv1.TokenRequestStatus{Token: rand.Text(), ExpirationTimestamp: metav1.Unix(s.now().Unix()+life, 0)},
		}
		_ = setKind(token)
		replyWith(http.StatusCreated, token).write(w)
		return
	}
	if resource == "status" && r.Method == http.MethodPatch {
		pods, _ := s.state("pods")
		patch, _ := io.ReadAll(r.Body)
		pod, err := patched(pods[path.Base(path.Dir(r.URL.Path))].(*corev1.Pod), r.Header.Get("Content-Type"), patch)
		if err != nil {
			replyError(err).write(w)
			return
		}
		s.record("pods", watch.Modified, clone(pod))
		replyWith(http.StatusOK, pod).write(w)
		return
	}
	if r.FormValue("watch") == "" {
		list := map[string]runtime.Object{"pods": &corev1.PodList{}, "nodes": &corev1.NodeList{}, "services": &corev1.ServiceList{}, "secrets": &corev1.SecretList{}}[resource]
		objects, version := s.state(resource)
		var items []runtime.Object
		for _, o := range objects {
			items = append(items, o)
		}
		_, _ = meta.SetList(list, items), setKind(list)
		list.(metav1.ListInterface).SetResourceVersion(strconv.Itoa(version))
		s.mu.Lock()
		s.lists++
		s.mu.Unlock()
		replyWith(http.StatusOK, list).write(w)
		return
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	frames := format().StreamSerializer
	encoder := streaming.NewEncoder(frames.NewFrameWriter(w), frames.Serializer)
	for next, _ := strconv.Atoi(r.FormValue("resourceVersion")); r.Context().Err() == nil; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		for ; next < len(s.history); next++ {
			if c := s.history[next]; c.resource == resource {
				_ = encoder.Encode(&metav1.WatchEvent{Type: string(c.Type), Object: runtime.RawExtension{Raw: encode(c.Object)}})
				if s.overloaded.Load() {
					s.mu.Unlock()
					return
				}
			}
		}
		s.mu.Unlock()
		_ = http.NewResponseController(w).Flush()
	}
}

type fakeSession struct {
	context.Context
	end       func()
	now       func() time.Time
	epoch     string
	transport http.Transport
}

func (s *fakeSession) Epoch() string { return s.epoch }

func (s *fakeSession) ServerTime() time.Time { return s.now() }

func (s *fakeSession) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Scheme, r.URL.Host = "http", "server"
	return s.transport.RoundTrip(r)
}

func (s *fakeServer) setLink(up bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session != nil {
		s.session.end()
	}
	if s.session = nil; !up {
		return
	}
	ctx, end := context.WithCancel(context.Background())
	s.session = &fakeSession{Context: ctx, end: end, now: s.now, epoch: strconv.Itoa(s.epoch)}
	s.session.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Listener.Addr().String())
		if err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		}
		return conn, err
	}
}

func (s *fakeServer) connect(ctx context.Context) (Session, error) {
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		session := s.session
		s.mu.Unlock()
		if session != nil {
			return session, nil
		}
	}
	return nil, ctx.Err()
}

// boot starts a hub on a folder, and returns a real client of it.
func boot(t *testing.T, s *fakeServer, dir string) (h *Hub, client kubernetes.Interface, stop func()) {
	t.Helper()
	h, err := New(Options{Node: "edge", Dir: sealed.Dir(dir), SecretsOnDisk: true, Booted: true, Connect: s.connect, Uses: func(o runtime.Object) (refs []Ref) {
		for _, secret := range o.(*corev1.Pod).Spec.ImagePullSecrets {
			refs = append(refs, Ref{"secrets", "default", secret.Name})
		}
		return refs
	}})
	must(t, err)
	h.StartOffline()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- h.Run(ctx, func(error) {}) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
	t.Cleanup(stop)

	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, Listen(kubeconfig, h))
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	config.QPS = -1
	return h, kubernetes.NewForConfigOrDie(config), stop
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}
