package routes

import (
	"slices"
	"strings"
	"testing"

	api "sigs.k8s.io/gateway-api/apis/v1"

	"skerry/netplugin/ingress"
)

func TestGRPCPrecedence(t *testing.T) {
	c := new(gatewayBuilder).grpcRoute(parse[api.GRPCRoute](t, `spec: {rules: [{matches: [
  {headers: [{name: a, value: b}]}, {method: {method: Get}}, {method: {service: S}}, {method: {service: S, method: Get}}]}]}`))
	slices.SortStableFunc(c.routes, ingress.CompareRoutes)
	var paths []string
	for _, route := range c.routes {
		paths = append(paths, route.Path)
	}
	if got := strings.Join(paths, " "); got != "/S/Get /S /[^/]+/Get /" {
		t.Error(got)
	}
}

func TestBadPatternHoldsItsRequests(t *testing.T) {
	for text, want := range map[string]string{
		"^/admin/(?!a|b)": "/admin/.*", "/apis?(": "/api.*", "/aé*(": "/a.*", "/a|/b(": ".*", `/a\(|/b(`: ".*", "*": ".*", `/a\`: "/a.*",
	} {
		var p patterns
		if got := p.check(text); got != want || p.bad == nil {
			t.Errorf("%s: got %s and %v, want %s", text, got, p.bad, want)
		}
	}
	c := new(gatewayBuilder).grpcRoute(parse[api.GRPCRoute](t, `spec: {rules: [{matches: [
  {method: {type: RegularExpression, service: S, method: "Get("}, headers: [{type: RegularExpression, name: a, value: "b("}]}]}]}`))
	if r := c.routes[0]; c.unsupported == nil || r.Status != 500 || r.Path != "/(?:S)/(?:Get.*)" || r.Headers[0].Value != "b.*" {
		t.Errorf("got %+v", r)
	}
}

func FuzzPatterns(f *testing.F) {
	f.Add("^/a/(?!b|c)")
	f.Add(`/é{2,1}\`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := ingress.Pattern(new(patterns).check(text)); err != nil {
			t.Error(err)
		}
	})
}
