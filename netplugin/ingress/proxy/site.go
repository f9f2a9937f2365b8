package proxy

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"skerry/netplugin/ingress"
)

// site is what one port serves at one address. It never changes.
type site struct {
	ingress.Port
	upstream  *upstream
	trusted   []netip.Prefix
	endpoints map[string][]string

	// byHost has the routes of single hosts, and others those of wildcards and of all hosts.
	byHost map[string][]*route
	others []*route

	keys     []hostKey
	fallback *tls.Certificate
}

type hostKey struct {
	host string
	*tls.Certificate
}

type route struct {
	ingress.Route
	// patterns has the route's regular expressions.
	patterns map[string]*regexp.Regexp
}

func newSite(port ingress.Port, config ingress.Config, to *upstream, load func(string) *tls.Certificate, fallback *tls.Certificate) *site {
	s := &site{Port: port, upstream: to, trusted: config.TrustedProxies, endpoints: config.Endpoints, byHost: map[string][]*route{}, fallback: fallback}
	for _, r := range port.Routes {
		if r.Host == "" || strings.HasPrefix(r.Host, "*") {
			s.others = append(s.others, newRoute(r))
		} else {
			s.byHost[r.Host] = append(s.byHost[r.Host], newRoute(r))
		}
	}
	for _, c := range port.Certificates {
		if key := load(c.Name); key != nil {
			s.keys = append(s.keys, hostKey{c.Host, key})
		}
	}
	slices.SortStableFunc(s.keys, func(a, b hostKey) int { return ingress.CompareHosts(a.host, b.host) })
	return s
}

func newRoute(r ingress.Route) *route {
	compiled := &route{Route: r, patterns: map[string]*regexp.Regexp{}}
	for _, c := range slices.Concat(r.Headers, r.Query, []ingress.Condition{{Value: r.Path, Regexp: r.PathType == ingress.Regexp}}) {
		if c.Regexp {
			compiled.patterns[c.Value], _ = ingress.Pattern(c.Value) // the server has checked it
		}
	}
	return compiled
}

// certificate prefers the closest host, and among those, one that the client can use.
func (s *site) certificate(hello *tls.ClientHelloInfo) *tls.Certificate {
	name := strings.ToLower(hello.ServerName)
	var closest *tls.Certificate
	for _, key := range s.keys {
		if !ingress.HostMatches(key.host, name) {
			continue
		}
		if hello.SupportsCertificate(key.Certificate) == nil {
			return key.Certificate
		}
		closest = cmp.Or(closest, key.Certificate)
	}
	return cmp.Or(closest, s.fallback)
}

func hostOf(r *http.Request) string {
	host := r.Host
	if strings.LastIndexByte(host, ':') > strings.LastIndexByte(host, ']') {
		host, _, _ = net.SplitHostPort(host)
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(host, "[]"), "."))
}

func (s *site) find(r *http.Request, path string) *route {
	host := hostOf(r)
	for _, candidate := range s.byHost[host] {
		if candidate.matches(r, path) {
			return candidate
		}
	}
	for _, candidate := range s.others {
		deep := candidate.OneLabel && strings.Count(host, ".") != strings.Count(candidate.Host, ".")
		if ingress.HostMatches(candidate.Host, host) && !deep && candidate.matches(r, path) {
			return candidate
		}
	}
	return nil
}

func (r *route) matches(request *http.Request, path string) bool {
	if !r.matchesPath(path) || r.Method != "" && r.Method != request.Method {
		return false
	}
	for _, c := range r.Headers {
		if values := request.Header.Values(c.Name); len(values) == 0 || !r.holds(c, strings.Join(values, ",")) {
			return false
		}
	}
	for _, c := range r.Query {
		if values := request.URL.Query()[c.Name]; len(values) == 0 || !r.holds(c, values[0]) {
			return false
		}
	}
	return true
}

func (r *route) matchesPath(path string) bool {
	switch r.PathType {
	case ingress.Prefix:
		rest, ok := strings.CutPrefix(path, strings.TrimSuffix(r.Path, "/"))
		return ok && (rest == "" || rest[0] == '/')
	case ingress.TextPrefix:
		return strings.HasPrefix(path, r.Path)
	}
	return r.holds(ingress.Condition{Value: r.Path, Regexp: r.PathType == ingress.Regexp}, path)
}

func (r *route) holds(c ingress.Condition, value string) bool {
	if !c.Regexp {
		return value == c.Value
	}
	pattern := r.patterns[c.Value]
	return pattern != nil && pattern.MatchString(value)
}
