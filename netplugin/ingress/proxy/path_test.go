package proxy

import (
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"skerry/netplugin/ingress"
)

func TestNormalize(t *testing.T) {
	for given, want := range map[string]string{
		"/a/b": "/a/b", "//a///b/": "/a/b/", "/a/../b": "/b", "/../../b/.": "/b/", "/a/%2e%2E/b": "/b",
		"/.well-known/a%20b": "/.well-known/a%20b", "/queues/%2F/name": "/queues/%2F/name", "/a/..b;c": "/a/..b;c",
		"/a%2F..%2Fb": "", "/a/..;/b": "", `/a/x\..\..\b`: "", "/a/..%5Cb": "", "*": "",
	} {
		u, err := url.ParseRequestURI(given)
		if err != nil {
			t.Fatal(err)
		}
		if _, ok := normalize(u); ok != (want != "") || ok && u.EscapedPath() != want {
			t.Errorf("%s became %s (accepted: %t), want %q", given, u.EscapedPath(), ok, want)
		}
	}
}

// checkPath holds that a backend gets the path that was matched, and that a rewrite replaces exactly the prefix.
func checkPath(t *testing.T, text string) {
	u, err := url.ParseRequestURI(text)
	if err != nil {
		return
	}
	matched, ok := normalize(u)
	if !ok {
		return
	}
	sent, err := url.ParseRequestURI(u.EscapedPath())
	if err != nil || clean(sent.Path) != matched || hasDotSegment(sent.Path) {
		t.Fatalf("%q was matched as %q, and sent as %q: %v", text, matched, u.EscapedPath(), err)
	}
	for i := range len(matched) + 1 {
		if i < len(matched) && matched[i] != '/' || strings.HasSuffix(matched[:i], "/") {
			continue
		}
		rewritten := *u
		replacePath(&rewritten, ingress.Target{Prefix: new("/new")}, matched[:i])
		if want := "/new" + matched[i:]; clean(rewritten.Path) != want {
			t.Fatalf("replacing %q in %q gave %q, want %q", matched[:i], text, rewritten.Path, want)
		}
	}
}

func TestRandomPaths(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"/", "/", "/", ".", "..", "api", "%2e", "%2F", "%2f", "%25", "%61", ";", `\`, "é", `"`}
	for range 20000 {
		text := "/"
		for range random.IntN(9) {
			text += pieces[random.IntN(len(pieces))]
		}
		checkPath(t, text)
	}
}

func FuzzPath(f *testing.F) {
	f.Add("/%2Fapi/x")
	f.Add("/a/%2e%2e//b;c/.")
	f.Fuzz(checkPath)
}
