package proxy

import (
	"net/url"
	"path"
	"slices"
	"strings"

	"skerry/netplugin/ingress"
)

// normalize removes dot segments and doubled slashes from u, so that a backend
// sees the path that was matched, and returns that path. It refuses one that
// backends could read in two ways.
func normalize(u *url.URL) (matched string, ok bool) {
	if !strings.Contains(u.Path, "/.") && !strings.Contains(u.Path, "//") {
		return u.Path, strings.HasPrefix(u.Path, "/")
	}
	escaped := clean(strings.NewReplacer("%2e", ".", "%2E", ".").Replace(u.EscapedPath()))
	if !setPath(u, escaped) || slices.ContainsFunc(strings.Split(u.Path, "/"), func(segment string) bool { return segment == "." || segment == ".." }) {
		return "", false
	}
	return clean(u.Path), true
}

func clean(text string) string {
	cleaned := path.Clean("/" + text)
	if cleaned != "/" && (strings.HasSuffix(text, "/") || strings.HasSuffix(text, "/.") || strings.HasSuffix(text, "/..")) {
		cleaned += "/"
	}
	return cleaned
}

func setPath(u *url.URL, escaped string) (ok bool) {
	plain, err := url.PathUnescape(escaped)
	u.Path, u.RawPath = plain, escaped
	return err == nil
}

// replacePath gives u the target's path. matched is the route's prefix.
func replacePath(u *url.URL, target ingress.Target, matched string) {
	escape := func(plain string) string { return (&url.URL{Path: plain}).EscapedPath() }
	var escaped string
	switch {
	case target.Path != nil:
		escaped = escape(*target.Path)
	case target.Prefix != nil:
		// The rest keeps its escapes, in which one byte is three.
		rest := u.EscapedPath()
		for left := len(strings.TrimSuffix(matched, "/")); left > 0 && rest != ""; left-- {
			if rest[0] == '%' {
				rest = rest[2:]
			}
			rest = rest[1:]
		}
		escaped = escape(strings.TrimSuffix(*target.Prefix, "/")) + rest
	default:
		return
	}
	setPath(u, "/"+strings.TrimPrefix(escaped, "/"))
}
