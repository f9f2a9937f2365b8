package join

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/internal/token"
	"skerry/internal/wire"
	"skerry/server/internal/keyring"
	"skerry/server/internal/pki"
	"skerry/server/internal/tokens"
)

func FuzzRequestWithNoCredentials(f *testing.F) {
	var set pki.Set
	set.CAs = map[string]keyring.CA{}
	if err := set.Complete(time.Now()); err != nil {
		f.Fatal(err)
	}
	ring := &keyring.Ring{Token: token.NewPassword(), CAs: set.CAs, ServiceKey: set.ServiceKey}
	authority, err := pki.New(ring, time.Now)
	if err != nil {
		f.Fatal(err)
	}
	keys := &keyring.Keeper{File: keyring.File(filepath.Join(f.TempDir(), "keys.json"))}
	if err := keys.File.Write(ring); err != nil || keys.Load() != nil {
		f.Fatal(err, keys.Load())
	}
	client := kubernetes.NewForConfigOrDie(&rest.Config{Host: "http://api", QPS: -1, Transport: emptyAPI{}})
	private := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	g := New(Options{Authority: authority, Tokens: tokens.Store{Keys: keys, Secrets: client.CoreV1().Secrets("kube-system")}, Routes: []Route{
		{Pattern: "GET " + wire.BlobRoute + "{digest}", Handler: private},
		{Pattern: "GET " + token.ReleasePath + "{file}", Handler: private, For: TokenHolders},
	}})
	g.Watch(informers.NewSharedInformerFactory(client, 0))
	g.open.Store(true)
	handler := g.Wrap(http.NotFoundHandler())

	for _, route := range []string{"POST " + wire.JoinRoute, "GET " + wire.TunnelRoute, "GET " + wire.ClusterRoute, "GET " + wire.ForwardRoute,
		"GET " + wire.ServerRoute + "?name=a", "GET " + wire.BlobRoute + "a", "GET " + token.ReleasePath + "a", "GET " + wire.CARoute + "?pin=a"} {
		for _, credentials := range []string{"Bearer abc123.0123456789abcdef", "Basic YTo="} {
			f.Add(route + " HTTP/1.1\nSkerry-Protocol: 1\nAuthorization: " + credentials + "\nContent-Length: 2\n\n{}")
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text)))
		if err != nil {
			return
		}
		g.limiter = newLimiter() // or each guess would wait its turn
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		if w.Code < http.StatusMultipleChoices && r.URL.Path != wire.CARoute || strings.Contains(w.Body.String(), "PRIVATE") {
			t.Errorf("got %d: %s", w.Code, w.Body)
		}
	})
}

type emptyAPI struct{}

func (emptyAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	http.NotFound(w, r)
	return w.Result(), nil
}
