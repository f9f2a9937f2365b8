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
	if !strings.Contains(u.Path, "/.") && !strings.Contains(u.Path, "//") && !strings.Contains(u.Path, `\.`) {
		return u.Path, strings.HasPrefix(u.Path, "/")
	}
	escaped := clean(strings.NewReplacer("%2e", ".", "%2E", ".").Replace(u.EscapedPath()))
	if !setPath(u, escaped) || hasDotSegment(u.Path) {
		return "", false
	}
	return clean(u.Path), true
}

// hasDotSegment also splits at backslashes and drops ;parameters, as some backends do.
func hasDotSegment(text string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(text, func(c rune) bool { return c == '/' || c == '\\' }), func(segment string) bool {
		segment, _, _ = strings.Cut(segment, ";")
		return segment == "." || segment == ".."
	})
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
		escaped = escape(strings.TrimSuffix(*target.Prefix, "/")) + after(u, len(strings.TrimSuffix(matched, "/")))
	default:
		return
	}
	setPath(u, "/"+strings.TrimPrefix(escaped, "/"))
}

// after returns u's path, with its escapes, less the first bytes of the path
// that was matched. In that one, a run of slashes is one byte.
func after(u *url.URL, bytes int) string {
	rest := u.EscapedPath()
	for i := 0; bytes > 0 && i < len(u.Path); i++ {
		if rest[0] == '%' {
			rest = rest[2:]
		}
		if rest = rest[1:]; !strings.HasPrefix(u.Path[i:], "//") {
			bytes--
		}
	}
	return rest
}
