package routes

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"

	"skerry/netplugin/ingress"
)

const (
	ingressController = "skerry.internal/ingress"
	classAnnotation   = "kubernetes.io/ingress.class"

	// The annotations of Traefik's that an Ingress may have.
	entryPoints = "traefik.ingress.kubernetes.io/router.entrypoints"
	routerTLS   = "traefik.ingress.kubernetes.io/router.tls"
)

// complaint is an Event for an Ingress.
type complaint struct{ reason, message string }

// isOurs takes an Ingress with no class, unless another controller's is the default.
func isOurs(in *networkingv1.Ingress, classes []*networkingv1.IngressClass) bool {
	name := cmp.Or(in.Annotations[classAnnotation], ptr.Deref(in.Spec.IngressClassName, ""))
	return slices.ContainsFunc(classes, func(class *networkingv1.IngressClass) bool {
		return class.Spec.Controller == ingressController && (class.Name == name || name == "" && class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true")
	})
}

// addIngress reports whether it is served. A refused one still holds its
// paths, or a broader route would let their requests in unprotected.
func (b *builder) addIngress(in *networkingv1.Ingress) (served bool, complaints []complaint) {
	complain := func(reason string, err error) { complaints = append(complaints, complaint{reason, err.Error()}) }
	plain, secure, refusal := entryPointsOf(in)
	if refusal != nil {
		complain("Refused", fmt.Errorf("It is not served: %w", refusal)) //nolint:staticcheck // an Event is a sentence
	}
	route := func(host string, match ingress.Match, to networkingv1.IngressBackend) ingress.Route {
		r := ingress.Route{Host: host, OneLabel: strings.HasPrefix(host, "*"), Match: match, Status: http.StatusServiceUnavailable}
		if backend, err := b.ingressBackend(in.Namespace, to); err != nil {
			complain("BadBackend", err)
		} else if refusal == nil {
			r.Status, r.Backends = 0, []ingress.Backend{backend}
		}
		return r
	}
	var routes []ingress.Route
	for _, rule := range in.Spec.Rules {
		for _, path := range ptr.Deref(rule.HTTP, networkingv1.HTTPIngressRuleValue{}).Paths {
			kind := map[networkingv1.PathType]string{networkingv1.PathTypeExact: ingress.Exact, networkingv1.PathTypePrefix: ingress.Prefix}[ptr.Deref(path.PathType, "")]
			routes = append(routes, route(rule.Host, ingress.Match{PathType: cmp.Or(kind, ingress.TextPrefix), Path: cmp.Or(path.Path, "/")}, path.Backend))
		}
	}
	if in.Spec.DefaultBackend != nil {
		fallback := route("", ingress.Match{PathType: ingress.Prefix, Path: "/"}, *in.Spec.DefaultBackend)
		b.last[httpPort], b.last[httpsPort] = appendIf(plain, b.last[httpPort], fallback), appendIf(secure, b.last[httpsPort], fallback)
	}
	open, closed := b.port(netip.Addr{}, httpPort, false), b.port(netip.Addr{}, httpsPort, true) // Ingresses come first, so they get both
	open.Routes, closed.Routes = appendIf(plain, open.Routes, routes...), appendIf(secure, closed.Routes, routes...)

	for _, entry := range in.Spec.TLS {
		if entry.SecretName == "" || refusal != nil || !secure {
			continue
		}
		pem, err := b.keyPair(in.Namespace, entry.SecretName)
		if err != nil {
			complain("BadCertificate", fmt.Errorf("%w, so its hosts get a self-signed certificate", err))
			continue
		}
		for _, host := range appendIf(len(entry.Hosts) == 0, slices.Clone(entry.Hosts), "") {
			b.addCertificate(closed, host, in.Namespace, entry.SecretName, pem)
		}
	}
	return refusal == nil, complaints
}

func appendIf[T any](wanted bool, list []T, items ...T) []T {
	if wanted {
		return append(list, items...)
	}
	return list
}

// entryPointsOf reads the annotations. With an error, the Ingress holds its paths on both ports.
func entryPointsOf(in *networkingv1.Ingress) (plain, secure bool, err error) {
	if foreign := traefikAnnotations(in.Annotations, entryPoints, routerTLS); len(foreign) > 0 {
		return true, true, fmt.Errorf("Skerry does not implement %s. Remove it, or use --disable traefik and install Traefik", strings.Join(foreign, ", ")) //nolint:staticcheck // a name
	}
	for name := range strings.SplitSeq(cmp.Or(in.Annotations[entryPoints], "web,websecure"), ",") {
		switch strings.TrimSpace(name) {
		case "web":
			plain = true
		case "websecure":
			secure = true
		default:
			return true, true, fmt.Errorf("%s names %q, but there are only web and websecure", entryPoints, name)
		}
	}
	if text, set := in.Annotations[routerTLS]; set {
		onlyTLS, err := strconv.ParseBool(text)
		if err != nil || onlyTLS && !secure {
			return true, true, fmt.Errorf("%s must be true or false, and true needs the entry point websecure", routerTLS)
		}
		plain = plain && !onlyTLS
	}
	return plain, secure, nil
}

func (b *builder) ingressBackend(namespace string, to networkingv1.IngressBackend) (ingress.Backend, error) {
	if to.Service == nil {
		return ingress.Backend{}, errors.New("a backend must be a Service")
	}
	return b.backend(namespace, to.Service.Name, to.Service.Port.Name, to.Service.Port.Number)
}
