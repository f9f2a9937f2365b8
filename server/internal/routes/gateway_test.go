package routes

import (
	"cmp"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	api "sigs.k8s.io/gateway-api/apis/v1"
)

// faults lists the reasons of the conditions that are not as they should be.
func faults(conditions []metav1.Condition) string {
	var reasons []string
	for _, c := range conditions {
		if (c.Status == metav1.ConditionTrue) == (c.Type == "Conflicted") {
			reasons = append(reasons, c.Reason)
		}
	}
	return strings.Join(reasons, " ")
}

func TestGateway(t *testing.T) {
	const (
		plain  = "port: 80, protocol: HTTP"
		secure = "port: 443, protocol: HTTPS, tls: {certificateRefs: [{%}]}"
		farApp = "backendRefs: [{name: app, namespace: far, port: 80}]"
		served = "80 />home/app:web"
	)
	withKey := func(ref string) string { return strings.Replace(secure, "%", ref, 1) }
	for name, c := range map[string]struct{ listener, parent, hosts, rule, grantFrom, grantTo, wantListener, wantRoute, routes string }{
		"plain":            {routes: served},
		"TLS":              {listener: withKey("name: good"), routes: "443 />home/app:web"},
		"bad key":          {listener: withKey("name: keyless"), wantListener: "InvalidCertificateRef Invalid"},
		"foreign key":      {listener: withKey("name: good, namespace: far"), grantFrom: "HTTPRoute", grantTo: "kind: Secret", wantListener: "RefNotPermitted Invalid"},
		"granted key":      {listener: withKey("name: good, namespace: far"), grantFrom: "Gateway", grantTo: "kind: Secret", routes: "443 />home/app:web"},
		"reserved port":    {listener: "port: 6443, protocol: HTTP", wantListener: "PortUnavailable Invalid"},
		"conflict":         {listener: plain + "}, {name: second, port: 80, protocol: HTTPS, tls: {certificateRefs: [{name: good}]}", wantListener: "PortUnavailable Invalid ProtocolConflict", routes: served},
		"TCP":              {listener: "port: 80, protocol: TCP", wantListener: "UnsupportedProtocol Invalid", wantRoute: "NotAllowedByListeners"},
		"other kind":       {listener: plain + ", allowedRoutes: {kinds: [{kind: TCPRoute}]}", wantListener: "InvalidRouteKinds", wantRoute: "NotAllowedByListeners"},
		"selected":         {listener: plain + ", allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: a}}}}", routes: served},
		"not selected":     {listener: plain + ", allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: b}}}}", wantRoute: "NotAllowedByListeners"},
		"no such section":  {parent: "sectionName: other", wantRoute: "NoMatchingParent"},
		"shared hosts":     {listener: plain + `, hostname: "*.a.test"`, hosts: `"*.test", x.a.test, b.test`, routes: "80 x.a.test/>home/app:web, 80 *.a.test/>home/app:web"},
		"no shared host":   {listener: plain + ", hostname: a.test", hosts: "b.test", wantRoute: "NoMatchingListenerHostname"},
		"missing backend":  {rule: "backendRefs: [{name: missing, port: 80}]", wantRoute: "BackendNotFound", routes: "80 />"},
		"odd backend":      {rule: "backendRefs: [{name: app, kind: Bucket}]", wantRoute: "InvalidKind", routes: "80 />"},
		"TLS backend":      {rule: "backendRefs: [{name: tls, port: 80}]", wantRoute: "UnsupportedProtocol", routes: "80 />"},
		"granted backend":  {rule: farApp, grantFrom: "HTTPRoute", grantTo: "kind: Service, name: app", routes: "80 />far/app:web"},
		"grant of another": {rule: farApp, grantFrom: "HTTPRoute", grantTo: "kind: Service, name: other", wantRoute: "RefNotPermitted", routes: "80 />"},
		"grant to another": {rule: farApp, grantFrom: "GRPCRoute", grantTo: "kind: Service", wantRoute: "RefNotPermitted", routes: "80 />"},
		"unknown filter":   {rule: "filters: [{type: ExternalAuth}], backendRefs: [{name: app, port: 80}]", wantRoute: "UnsupportedValue", routes: "80 />500"},
		"bad pattern":      {rule: `matches: [{path: {type: RegularExpression, value: "/a/(?!b)"}}]`, wantRoute: "UnsupportedValue", routes: "80 /a/.*>500"},
	} {
		t.Run(name, func(t *testing.T) {
			gateway := parse[api.Gateway](t, "{metadata: {namespace: home, name: main}, spec: {gatewayClassName: skerry, listeners: [{name: first, %s}]}}", cmp.Or(c.listener, plain))
			route := parse[api.HTTPRoute](t, `{metadata: {namespace: home}, spec: {parentRefs: [{name: main, %s}, {name: foreign}], hostnames: [%s], rules: [{%s}]},
  status: {parents: [{controllerName: other}]}}`, c.parent, c.hosts, cmp.Or(c.rule, "backendRefs: [{name: app, port: 80}]"))
			g := &gatewayBuilder{
				builder: newBuilder(t), addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, reserved: func(port int32) bool { return port == 6443 },
				namespaces: corelisters.NewNamespaceLister(indexOf(t, parse[corev1.Namespace](t, "metadata: {name: home, labels: {team: a}}"))),
				gatewayObjects: gatewayObjects{
					classes:  []*api.GatewayClass{parse[api.GatewayClass](t, "{metadata: {name: skerry}, spec: {controllerName: %s}}", gatewayController)},
					gateways: []*api.Gateway{gateway}, http: []*api.HTTPRoute{route},
					grants: []*api.ReferenceGrant{parse[api.ReferenceGrant](t, "{metadata: {namespace: far}, spec: {from: [{group: %s, kind: %q, namespace: home}], to: [{%s}]}}", api.GroupName, c.grantFrom, c.grantTo)},
				},
			}
			g.build()
			parents, listeners := route.Status.Parents, gateway.Status.Listeners
			if len(parents) != 2 || parents[0].ControllerName != "other" {
				t.Fatalf("the parents are %+v, want the other controller's and ours", parents)
			}
			got := [3]string{faults(listeners[len(listeners)-1].Conditions), faults(parents[1].Conditions), describe(g.builder)}
			if want := [3]string{c.wantListener, c.wantRoute, c.routes}; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			// A status that changed each time would be written without end.
			gatewayBefore, routeBefore := gateway.DeepCopy(), route.DeepCopy()
			g.builder = newBuilder(t)
			if g.build(); !reflect.DeepEqual(gateway, gatewayBefore) || !reflect.DeepEqual(route, routeBefore) {
				t.Error("a second build changed a status")
			}
		})
	}
}
