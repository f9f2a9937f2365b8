package registries

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const manifest = `{"schemaVersion":2}`

func serveManifest(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
	w.Header().Set("Docker-Content-Digest", digest.FromString(manifest).String())
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(manifest))
}

func serve(t *testing.T, start func(http.Handler) *httptest.Server, handler http.HandlerFunc) (server *httptest.Server, host string) {
	server = start(handler)
	t.Cleanup(server.Close)
	return server, server.Listener.Addr().String()
}

// fetch reads an image's manifest from the source at that index.
func fetch(t *testing.T, c *Config, ref string, pod Login, index int) error {
	t.Helper()
	image, err := reference.ParseDockerRef(ref)
	if err != nil {
		t.Fatal(err)
	}
	source := c.Sources(image, pod)[index]
	name, desc, err := source.Resolver.Resolve(t.Context(), image.String())
	if err != nil {
		return source.Explain(err)
	}
	if name != image.String() {
		t.Errorf("%s was renamed to %s", image, name)
	}
	fetcher, err := source.Resolver.Fetcher(t.Context(), name)
	if err != nil {
		return err
	}
	body, err := fetcher.Fetch(t.Context(), desc)
	if err != nil {
		return err
	}
	if got, err := io.ReadAll(body); err != nil || string(got) != manifest {
		return fmt.Errorf("read %q: %w", got, err)
	}
	return body.Close()
}

func TestRewriteReachesPathAndTokenScope(t *testing.T) {
	_, host := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token":
			if scope := r.FormValue("scope"); scope != "repository:hub/app:pull" || r.FormValue("password") != "pw" {
				t.Errorf("token request %v", r.Form)
			}
			_, _ = io.WriteString(w, `{"access_token":"granted"}`)
		case r.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case !strings.HasPrefix(r.URL.Path, "/v2/hub/app/manifests/") || r.URL.RawQuery != "ns=origin.test":
			t.Errorf("request for %s", r.URL)
		default:
			serveManifest(w, r)
		}
	})
	c := mustParse(t, fmt.Sprintf(`
mirrors: {origin.test: {endpoint: [%[1]q], rewrite: {"^team/(.*)": hub/$1}}}
configs: {%[1]q: {auth: {username: me, password: pw}}}`, host), true)
	for _, ref := range []string{"origin.test/team/app:team", "origin.test/team/app@" + digest.FromString(manifest).String()} {
		if err := fetch(t, c, ref, Login{}, 0); err != nil {
			t.Error(err)
		}
	}
}

func TestPodLoginGoesOnlyToItsRegistry(t *testing.T) {
	demand := func(want string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if user, _, given := r.BasicAuth(); !given {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
			} else if user != want {
				t.Errorf("%s was shown the login of %q", r.Host, user)
			} else {
				serveManifest(w, r)
			}
		}
	}
	_, mirror := serve(t, httptest.NewServer, demand("nobody"))
	_, origin := serve(t, httptest.NewServer, demand("pod"))
	c := mustParse(t, fmt.Sprintf("mirrors: {%[1]q: {endpoint: [%[2]q]}}\nconfigs: {%[1]q: {auth: {username: node, password: x}}}", origin, mirror), false)
	if err := fetch(t, c, origin+"/app", Login{"pod", "pw"}, 0); err == nil {
		t.Error("the mirror let the pull in with no login")
	}
	if err := fetch(t, c, origin+"/app", Login{"pod", "pw"}, 1); err != nil {
		t.Error(err)
	}
}

func TestTLS(t *testing.T) {
	server, host := serve(t, httptest.NewTLSServer, serveManifest)
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	try := func(settings string) error {
		text := fmt.Sprintf("mirrors: {origin.test: {endpoint: [%q]}}\nconfigs: {%q: {tls: {%s}}}", server.URL, host, settings)
		return fetch(t, mustParse(t, text, true), "origin.test/app", Login{}, 0)
	}
	if err := try(""); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("configs.%q.tls.ca_file", host)) {
		t.Errorf("unknown CA: got %v", err)
	}
	for _, settings := range []string{"ca_file: " + ca, "insecure_skip_verify: true"} {
		if err := try(settings); err != nil {
			t.Errorf("%s: %v", settings, err)
		}
	}
}

func TestStalledDownloadFails(t *testing.T) {
	server, _ := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	client := http.Client{Transport: stallGuard{server.Client().Transport, time.Millisecond}}
	resp, err := client.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if _, err := io.ReadAll(resp.Body); err == nil || !strings.Contains(err.Error(), "stalled") {
		t.Errorf("got %v", err)
	}
}
