package ingress

import (
	"cmp"
	"regexp"
	"strings"
)

// HostMatches reports whether a name, or a narrower wildcard, falls under a
// host, a *.wildcard, or the empty pattern.
func HostMatches(pattern, name string) bool {
	if suffix, wild := strings.CutPrefix(pattern, "*"); wild {
		return len(name) > len(suffix) && strings.HasSuffix(name, suffix)
	}
	return pattern == "" || pattern == name
}

// CompareHosts puts names before wildcards, and longer wildcards before shorter ones.
func CompareHosts(a, b string) int {
	breadth := func(host string) int {
		if host != "" && !strings.HasPrefix(host, "*") {
			return -1 << 16
		}
		return -len(host)
	}
	return breadth(a) - breadth(b)
}

// CompareRoutes gives the Gateway API's order of precedence, which also suits Ingress.
func CompareRoutes(a, b Route) int {
	a, b = ranked(a), ranked(b)
	kind := map[string]int{Exact: -2, Regexp: -1}
	length := func(r Route) int { return len(strings.TrimSuffix(r.Path, "/")) }
	return cmp.Or(
		CompareHosts(a.Host, b.Host), kind[a.PathType]-kind[b.PathType], length(b)-length(a),
		min(len(b.Method), 1)-min(len(a.Method), 1), len(b.Headers)-len(a.Headers), len(b.Query)-len(a.Query),
	)
}

// ranked puts a gRPC method after any named service, where an HTTP method would be.
func ranked(r Route) Route {
	if r.AnyService {
		r.PathType, r.Path, r.Method = Prefix, "/", r.Path
	}
	return r
}

// Pattern compiles a regular expression that must match a whole value.
func Pattern(text string) (*regexp.Regexp, error) {
	if _, err := regexp.Compile(text); err != nil {
		return nil, err
	}
	return regexp.Compile("^(?:" + text + ")$")
}
