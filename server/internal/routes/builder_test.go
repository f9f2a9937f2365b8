package routes

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"skerry/netplugin/ingress"
)

func parse[T any](t *testing.T, format string, args ...any) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func indexOf(t *testing.T, objects ...any) cache.Indexer {
	index := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, object := range objects {
		if err := index.Add(object); err != nil {
			t.Fatal(err)
		}
	}
	return index
}

var testChain, testKey, _ = cert.GenerateSelfSignedCertKey("a.test", nil, nil)

func newBuilder(t *testing.T) *builder {
	service := func(metadata, spec string) any {
		return parse[corev1.Service](t, "{metadata: {%s}, spec: {ports: [{name: web, port: 80, protocol: TCP}], %s}}", metadata, spec)
	}
	secret := func(namespace, name string, key []byte) any {
		s := parse[corev1.Secret](t, "metadata: {namespace: %s, name: %s}", namespace, name)
		s.Data = map[string][]byte{corev1.TLSCertKey: testChain, corev1.TLSPrivateKeyKey: key}
		return s
	}
	return &builder{
		services: corelisters.NewServiceLister(indexOf(t, service("namespace: home, name: app", ""), service("namespace: far, name: app", ""),
			service("namespace: home, name: alias", "type: ExternalName"), service("namespace: home, name: tls, annotations: {"+serversScheme+": https}", ""))),
		secrets: corelisters.NewSecretLister(indexOf(t, secret("home", "good", testKey), secret("far", "good", testKey), secret("home", "keyless", nil))),
		ports:   map[netip.AddrPort]*ingress.Port{}, last: map[uint16][]ingress.Route{}, keys: map[string][]byte{},
	}
}

// describe gives each route as PORT HOST/PATH>TARGET.
func describe(b *builder) string {
	var routes []string
	for _, port := range b.table() {
		for _, route := range port.Routes {
			target := fmt.Sprint(route.Status)
			if route.Status == 0 {
				target = route.Backends[0].Service
			}
			routes = append(routes, fmt.Sprintf("%d %s%s>%s", port.Number, route.Host, route.Path, target))
		}
	}
	return strings.Join(routes, ", ")
}

func TestIngress(t *testing.T) {
	const both, held = "80 a/x>home/app:web, 443 a/x>home/app:web", "80 a/x>503, 443 a/x>503"
	for _, c := range []struct {
		annotation, service, secret, routes, complaint string
		keys                                           int
	}{
		{"", "app", "good", both, "", 1},
		{"", "app", "keyless", both, "BadCertificate", 0},
		{"", "missing", "good", held, "BadBackend", 1},
		{"", "alias", "good", held, "BadBackend", 1},
		{"", "tls", "good", held, "BadBackend", 1},
		{entryPoints + ": web", "app", "good", "80 a/x>home/app:web", "", 0},
		{routerTLS + `: "true"`, "app", "good", "443 a/x>home/app:web", "", 1},
		{routerTLS + ": perhaps", "app", "good", held, "Refused", 0},
		{entryPoints + ": intranet", "app", "good", held, "Refused", 0},
		{"traefik.ingress.kubernetes.io/router.middlewares: auth", "app", "good", held, "Refused", 0},
		{"ingress.kubernetes.io/auth-type: basic", "app", "good", held, "Refused", 0},
	} {
		b := newBuilder(t)
		served, complaints := b.addIngress(parse[networkingv1.Ingress](t, `{metadata: {namespace: home, annotations: {%s}}, spec: {tls: [{secretName: %s}],
  rules: [{host: a, http: {paths: [{path: /x, backend: {service: {name: %s, port: {number: 80}}}}]}}]}}`, c.annotation, c.secret, c.service))
		reasons := ""
		for _, complaint := range complaints {
			reasons += complaint.reason
		}
		if describe(b) != c.routes || reasons != c.complaint || served == (reasons == "Refused") || len(b.keys) != c.keys {
			t.Errorf("%+v: got %s, %v, %d keys, served: %t", c, describe(b), complaints, len(b.keys), served)
		}
	}
}

func TestIngressPrecedence(t *testing.T) {
	b := newBuilder(t)
	b.addIngress(parse[networkingv1.Ingress](t, `{metadata: {namespace: home, annotations: {%s: web}}, spec: {defaultBackend: {service: {name: app, port: {name: web}}},
  rules: [{http: {paths: [{path: /}]}}, {host: "*.a", http: {paths: [{path: /}]}}, {host: b.a, http: {paths: [{path: /}, {path: /long}, {path: /e, pathType: Exact}]}}]}}`, entryPoints))
	if got := describe(b); got != "80 b.a/e>503, 80 b.a/long>503, 80 b.a/>503, 80 *.a/>503, 80 />503, 80 />home/app:web" {
		t.Error(got)
	}
}

func TestIngressClasses(t *testing.T) {
	classes := []*networkingv1.IngressClass{
		parse[networkingv1.IngressClass](t, "{metadata: {name: traefik}, spec: {controller: %s}}", ingressController),
		parse[networkingv1.IngressClass](t, `{metadata: {name: other, annotations: {%s: "true"}}, spec: {controller: other}}`, networkingv1.AnnotationIsDefaultIngressClass),
	}
	for text, want := range map[string]bool{
		"spec: {ingressClassName: traefik}": true, "metadata: {annotations: {" + classAnnotation + ": traefik}}": true,
		"spec: {ingressClassName: other}": false, "spec: {}": false,
	} {
		if isOurs(parse[networkingv1.Ingress](t, "%s", text), classes) != want {
			t.Errorf("%s: want %t", text, want)
		}
	}
}
