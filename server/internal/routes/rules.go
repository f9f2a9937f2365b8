package routes

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"k8s.io/utils/ptr"
	api "sigs.k8s.io/gateway-api/apis/v1"

	"skerry/netplugin/ingress"
)

func (g *gatewayBuilder) httpRoute(route *api.HTTPRoute) *candidate {
	c := &candidate{Object: route, kind: "HTTPRoute", parents: route.Spec.ParentRefs, hostnames: route.Spec.Hostnames, status: &route.Status.RouteStatus}
	for _, rule := range route.Spec.Rules {
		var matches []ingress.Match
		var p patterns
		for _, match := range rule.Matches {
			matches = append(matches, p.httpMatch(match))
		}
		g.addRule(c, rule, matches, p.bad)
	}
	return c
}

// grpcRoute says each rule in HTTP's terms.
func (g *gatewayBuilder) grpcRoute(route *api.GRPCRoute) *candidate {
	c := &candidate{Object: route, kind: "GRPCRoute", parents: route.Spec.ParentRefs, hostnames: route.Spec.Hostnames, status: &route.Status.RouteStatus}
	filters := func(given []api.GRPCRouteFilter) (same []api.HTTPRouteFilter) {
		for _, f := range given {
			same = append(same, api.HTTPRouteFilter{Type: api.HTTPRouteFilterType(f.Type), RequestHeaderModifier: f.RequestHeaderModifier, ResponseHeaderModifier: f.ResponseHeaderModifier})
		}
		return same
	}
	for _, rule := range route.Spec.Rules {
		same := api.HTTPRouteRule{Filters: filters(rule.Filters), SessionPersistence: rule.SessionPersistence}
		for _, ref := range rule.BackendRefs {
			same.BackendRefs = append(same.BackendRefs, api.HTTPBackendRef{BackendRef: ref.BackendRef, Filters: filters(ref.Filters)})
		}
		var matches []ingress.Match
		var p patterns
		for _, match := range rule.Matches {
			matches = append(matches, p.grpcMatch(match))
		}
		g.addRule(c, same, matches, p.bad)
	}
	return c
}

// addRule has a rule that cannot be honoured answer with an error: it may have been meant to protect.
func (g *gatewayBuilder) addRule(c *candidate, rule api.HTTPRouteRule, matches []ingress.Match, badMatch *fault) {
	var route ingress.Route
	var unsupported *fault
	if route.Filters, unsupported = filtersOf(rule.Filters); rule.Retry != nil || rule.SessionPersistence != nil {
		unsupported = faultf(api.RouteReasonUnsupportedValue, "Skerry implements neither retry nor sessionPersistence")
	}
	if limits := rule.Timeouts; limits != nil {
		// The API's pattern allows only what Go parses.
		route.Timeout, _ = time.ParseDuration(string(ptr.Deref(limits.Request, "0s")))
		route.BackendTimeout, _ = time.ParseDuration(string(ptr.Deref(limits.BackendRequest, "0s")))
	}
	for _, ref := range rule.BackendRefs {
		backend, unresolved := g.routeBackend(c, ref.BackendObjectReference)
		filters, bad := filtersOf(ref.Filters)
		if filters.Redirect.Status != 0 {
			bad = faultf(api.RouteReasonUnsupportedValue, "Skerry redirects for a whole rule only")
		}
		backend.Weight, backend.Filters, backend.H2C = ptr.Deref(ref.Weight, 1), filters, backend.H2C || c.kind == "GRPCRoute"
		route.Backends, unsupported, c.unresolved = append(route.Backends, backend), cmp.Or(unsupported, bad), cmp.Or(c.unresolved, unresolved)
	}
	if unsupported = cmp.Or(badMatch, unsupported); unsupported != nil {
		route, c.unsupported = ingress.Route{Status: http.StatusInternalServerError}, cmp.Or(c.unsupported, unsupported)
	}
	for _, route.Match = range appendIf(len(matches) == 0, matches, ingress.Match{PathType: ingress.Prefix, Path: "/"}) {
		c.routes = append(c.routes, route)
	}
}

func (g *gatewayBuilder) routeBackend(c *candidate, ref api.BackendObjectReference) (ingress.Backend, *fault) {
	namespace := namespaceOr(ref.Namespace, c)
	if ptr.Deref(ref.Group, "") != "" || ptr.Deref(ref.Kind, "Service") != "Service" {
		return ingress.Backend{}, faultf(api.RouteReasonInvalidKind, "A backend must be a Service")
	}
	if !g.granted(c.kind, c.GetNamespace(), "Service", namespace, ref.Name) {
		return ingress.Backend{}, faultf(api.RouteReasonRefNotPermitted, "No ReferenceGrant allows the use of the Service %s/%s", namespace, ref.Name)
	}
	backend, err := g.backend(namespace, string(ref.Name), "", ptr.Deref(ref.Port, 0))
	switch {
	case errors.Is(err, errProtocol):
		return backend, faultf(api.RouteReasonUnsupportedProtocol, "%v", err)
	case err != nil:
		return backend, faultf(api.RouteReasonBackendNotFound, "%v", err)
	}
	return backend, nil
}

func (p *patterns) httpMatch(given api.HTTPRouteMatch) ingress.Match {
	path := ptr.Deref(given.Path, api.HTTPPathMatch{})
	match := ingress.Match{PathType: ingress.Regexp, Path: ptr.Deref(path.Value, "/"), Method: string(ptr.Deref(given.Method, ""))}
	if kind := ptr.Deref(path.Type, api.PathMatchPathPrefix); kind != api.PathMatchRegularExpression {
		match.PathType, match.Path = map[bool]string{true: ingress.Exact, false: ingress.Prefix}[kind == api.PathMatchExact], unescape(match.Path)
	} else {
		match.Path = p.check(match.Path)
	}
	for _, h := range given.Headers {
		match.Headers = append(match.Headers, p.condition(string(h.Name), h.Value, ptr.Deref(h.Type, "") == api.HeaderMatchRegularExpression))
	}
	for _, q := range given.QueryParams {
		match.Query = append(match.Query, p.condition(string(q.Name), q.Value, ptr.Deref(q.Type, "") == api.QueryParamMatchRegularExpression))
	}
	return match
}

func unescape(path string) string {
	if plain, err := url.PathUnescape(path); err == nil {
		return plain
	}
	return path
}

func (p *patterns) grpcMatch(given api.GRPCRouteMatch) (match ingress.Match) {
	method := ptr.Deref(given.Method, api.GRPCMethodMatch{})
	service, name := strings.TrimPrefix(ptr.Deref(method.Service, ""), "."), ptr.Deref(method.Method, "")
	const anything = "[^/]+"
	switch {
	case ptr.Deref(method.Type, "") == api.GRPCMethodMatchRegularExpression:
		match = ingress.Match{PathType: ingress.Regexp, Path: "/(?:" + p.check(ptr.Deref(method.Service, anything)) + ")/(?:" + p.check(cmp.Or(name, anything)) + ")", AnyService: method.Service == nil}
	case name == "":
		match = ingress.Match{PathType: ingress.Prefix, Path: "/" + service}
	case service == "":
		match = ingress.Match{PathType: ingress.Regexp, Path: "/" + anything + "/" + regexp.QuoteMeta(name), AnyService: true}
	default:
		match = ingress.Match{PathType: ingress.Exact, Path: "/" + service + "/" + name}
	}
	for _, h := range given.Headers {
		match.Headers = append(match.Headers, p.condition(string(h.Name), h.Value, ptr.Deref(h.Type, "") == api.GRPCHeaderMatchRegularExpression))
	}
	return match
}

func filtersOf(given []api.HTTPRouteFilter) (filters ingress.Filters, unsupported *fault) {
	for _, f := range given {
		switch {
		case f.RequestHeaderModifier != nil:
			filters.Request = headersOf(f.RequestHeaderModifier)
		case f.ResponseHeaderModifier != nil:
			filters.Response = headersOf(f.ResponseHeaderModifier)
		case f.URLRewrite != nil:
			filters.Rewrite = targetOf(f.URLRewrite.Hostname, f.URLRewrite.Path)
		case f.RequestRedirect != nil:
			to := f.RequestRedirect
			filters.Redirect = targetOf(to.Hostname, to.Path)
			filters.Redirect.Scheme, filters.Redirect.Port = ptr.Deref(to.Scheme, ""), uint16(ptr.Deref(to.Port, 0))
			filters.Redirect.Status = ptr.Deref(to.StatusCode, http.StatusFound)
		default:
			unsupported = faultf(api.RouteReasonUnsupportedValue, "Skerry does not implement the filter %s, so its rule answers 500", f.Type)
		}
	}
	return filters, unsupported
}

func targetOf(host *api.PreciseHostname, path *api.HTTPPathModifier) ingress.Target {
	change := ptr.Deref(path, api.HTTPPathModifier{})
	return ingress.Target{Host: string(ptr.Deref(host, "")), Path: change.ReplaceFullPath, Prefix: change.ReplacePrefixMatch}
}

func headersOf(filter *api.HTTPHeaderFilter) ingress.Headers {
	byName := func(list []api.HTTPHeader) map[string]string {
		values := map[string]string{}
		for _, header := range list {
			values[string(header.Name)] = header.Value
		}
		return values
	}
	return ingress.Headers{Set: byName(filter.Set), Add: byName(filter.Add), Remove: filter.Remove}
}
