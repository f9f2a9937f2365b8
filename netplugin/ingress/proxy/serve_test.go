package proxy

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry/netplugin/ingress"
)

func startBackend(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Server", "echo")
	fmt.Fprintf(w, "%s%s body=%s %v", r.Host, r.RequestURI, body, r.Header)
}

// siteFor serves port 8000. Routes with no backends and no status go to the endpoints.
func siteFor(endpoints []string, routes ...ingress.Route) *site {
	for i := range routes {
		if routes[i].Backends == nil {
			routes[i].Backends = []ingress.Backend{{Service: "app", Weight: 1}}
		}
	}
	slices.SortStableFunc(routes, ingress.CompareRoutes)
	return newSite(ingress.Port{Number: 8000, Routes: routes}, ingress.Config{Endpoints: map[string][]string{"app": endpoints}}, newUpstream(), nil, nil)
}

func prefix(path string) ingress.Match { return ingress.Match{PathType: ingress.Prefix, Path: path} }

// call takes "METHOD URL [BODY]" and headers as NAME=VALUE, and describes the answer.
func call(s *site, request string, headers ...string) string {
	words := append(strings.Fields(request), "")
	r, w := httptest.NewRequest(words[0], words[1], strings.NewReader(words[2])), httptest.NewRecorder()
	for _, header := range headers {
		name, value, _ := strings.Cut(header, "=")
		r.Header.Add(name, value)
	}
	s.ServeHTTP(w, r)
	return fmt.Sprintf("status=%d %s %v", w.Code, w.Body, w.Header())
}

// expect wants each part in the answer, or with a leading !, not in it.
func expect(t *testing.T, answer string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text, absent := strings.CutPrefix(part, "!"); strings.Contains(answer, text) == absent {
			t.Errorf("want %q: %s", part, answer)
		}
	}
}

func TestMatching(t *testing.T) {
	canary := []ingress.Condition{{Name: "canary", Value: "y.s", Regexp: true}}
	s := siteFor(nil,
		ingress.Route{Status: 410, Match: prefix("/")},
		ingress.Route{Status: 411, Match: prefix("/"), Host: "*.test"},
		ingress.Route{Status: 412, Match: prefix("/"), Host: "*.one.test", OneLabel: true},
		ingress.Route{Status: 413, Match: prefix("/api/"), Host: "a.test"},
		ingress.Route{Status: 414, Match: ingress.Match{PathType: ingress.Exact, Path: "/api"}, Host: "a.test"},
		ingress.Route{Status: 415, Match: ingress.Match{PathType: ingress.TextPrefix, Path: "/te"}},
		ingress.Route{Status: 416, Match: ingress.Match{PathType: ingress.Regexp, Path: "/[0-9]+|/n"}},
		ingress.Route{Status: 417, Match: ingress.Match{PathType: ingress.Prefix, Path: "/", Method: "PUT"}},
		ingress.Route{Status: 418, Match: ingress.Match{PathType: ingress.Prefix, Path: "/", Headers: canary}},
		ingress.Route{Status: 419, Match: ingress.Match{PathType: ingress.Prefix, Path: "/", Query: canary}},
	)
	for url, want := range map[string]int{
		"test/": 410, "[::1]:80/": 410, "x.y.test/": 411, "x.one.test/": 412, "x.y.one.test/": 411,
		"a.test/api/x": 413, "A.Test.:80/api/": 413, "a.test/x/..//%61pi/x": 413, "a.test/api": 414, "a.test/apix": 411,
		"b/text": 415, "b/12": 416, "b/12x": 410, "b/?canary=yes": 419, "b/?canary=yess": 410, "b/a%2F..%2Fb": 400,
	} {
		expect(t, url+" "+call(s, "GET http://"+url), fmt.Sprint("status=", want))
	}
	expect(t, call(s, "PUT /", "Canary=yes"), "status=417")
	expect(t, call(s, "GET /?canary=yes", "Canary=yes"), "status=418")
	expect(t, call(siteFor(nil), "GET /"), "status=404")
}

func TestFilters(t *testing.T) {
	s := siteFor([]string{startBackend(t, echo)},
		ingress.Route{Match: prefix("/old"), Filters: ingress.Filters{
			Rewrite:  ingress.Target{Host: "inner", Prefix: new("/new/")},
			Request:  ingress.Headers{Set: map[string]string{"a": "set"}, Add: map[string]string{"b": "added"}, Remove: []string{"secret"}},
			Response: ingress.Headers{Remove: []string{"server"}},
		}},
		ingress.Route{Match: prefix("/strip"), Filters: ingress.Filters{Rewrite: ingress.Target{Prefix: new("/")}}},
		ingress.Route{Match: prefix("/secure"), Filters: ingress.Filters{Redirect: ingress.Target{Status: 301, Scheme: "https"}}},
		ingress.Route{Match: prefix("/moved"), Filters: ingress.Filters{Redirect: ingress.Target{Status: 302, Host: "b", Path: new("/here")}}},
	)
	expect(t, call(s, "POST /old/a%2Fb?x=1;y data", "A=1", "B=1", "Secret=1"), "inner/new/a%2Fb?x=1;y body=data", "A:[set]", "B:[1 added]", "!Secret", "!Server")
	expect(t, call(s, "GET /%2Fold/x"), "inner/new/x ")
	expect(t, call(s, "GET http://a/strip"), "a/ body", "Server:[echo]")
	expect(t, call(s, "GET http://a:8000/secure/x?q"), "status=301", "[https://a/secure/x?q]")
	expect(t, call(s, "GET http://a/moved/x"), "status=302", "[http://b:8000/here]")
}

func TestBackends(t *testing.T) {
	weighted := []ingress.Backend{{Service: "a", Weight: 3}, {Service: "never"}, {Service: "b", Weight: 1}}
	counts := map[string]int{}
	for range 10000 {
		counts[pick(weighted).Service]++
	}
	if counts["never"] > 0 || counts["b"] < 2000 || counts["b"] > 3000 { // over ten deviations
		t.Errorf("weights 3, 0 and 1 gave %v", counts)
	}
	expect(t, call(siteFor(nil, ingress.Route{Match: prefix("/")}), "GET /"), "status=503")
	invalid := siteFor(nil, ingress.Route{Match: prefix("/"), Backends: []ingress.Backend{{Weight: 1}}})
	expect(t, call(invalid, "GET /"), "status=500")
	expect(t, call(invalid, "POST /", "Content-Type=application/grpc"), "status=503")
}

func TestTimeouts(t *testing.T) {
	silent := []string{startBackend(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })}
	expect(t, call(siteFor(silent, ingress.Route{Match: prefix("/"), Timeout: 20 * time.Millisecond}), "GET /"), "status=504")
	expect(t, call(siteFor(silent, ingress.Route{Match: prefix("/"), Timeout: time.Hour, BackendTimeout: 20 * time.Millisecond}), "GET /"), "status=504")
}

func TestForwardedHeaders(t *testing.T) {
	s := siteFor([]string{startBackend(t, echo)}, ingress.Route{Match: prefix("/")})
	claims := []string{"X-Forwarded-For=claimed", "X-Forwarded-Proto=https", "X-Real-Ip=claimed", "Forwarded=for=claimed", "X_Forwarded_User=claimed", "Connection=X-Forwarded-Host"}
	expect(t, call(s, "GET http://a/", claims...), "!claimed", "For:[192.0.2.1]", "Proto:[http]", "Host:[a]", "Port:[8000]", "Ip:[192.0.2.1]")
	s.trusted = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	expect(t, call(s, "GET http://a/", claims...), "For:[claimed, 192.0.2.1]", "Proto:[https]", "Port:[443]", "Ip:[claimed]")
}

func TestRetries(t *testing.T) {
	good, all := startBackend(t, echo), ingress.Route{Match: prefix("/")}
	breaks := startBackend(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	gone, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	gone.Close()
	unreachable, broken := siteFor([]string{gone.Addr().String(), good}, all), siteFor([]string{breaks, good}, all)
	var writes string
	for range 40 {
		expect(t, call(unreachable, "POST / data"), "status=200", "body=data")
		expect(t, call(broken, "GET /"), "status=200")
		writes += call(broken, "POST / data")
	}
	expect(t, writes, "status=502") // one that a pod may have acted on is not sent again
}
