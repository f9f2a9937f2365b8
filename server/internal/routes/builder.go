package routes

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/utils/ptr"

	"skerry/netplugin/ingress"
)

const (
	httpPort  = 80
	httpsPort = 443
	// serversScheme is the one annotation of Traefik's that a Service may have.
	serversScheme = "traefik.ingress.kubernetes.io/service.serversscheme"
)

// builder gathers the routing table. It does no I/O.
type builder struct {
	services corelisters.ServiceLister
	secrets  corelisters.SecretLister

	ports map[netip.AddrPort]*ingress.Port
	// last are each port's routes that take what no other does.
	last map[uint16][]ingress.Route
	// keys has the PEM of each certificate that a port names.
	keys map[string][]byte
}

// port is at a Gateway's own address, or with the zero address, at the nodes'.
func (b *builder) port(at netip.Addr, number uint16, secure bool) *ingress.Port {
	key := netip.AddrPortFrom(at, number)
	if b.ports[key] == nil {
		b.ports[key] = &ingress.Port{Address: at, Number: number, TLS: secure}
	}
	return b.ports[key]
}

// conflicts looks at every address, since a node has one socket for each number.
func (b *builder) conflicts(number uint16, secure bool) bool {
	for _, port := range b.ports {
		if port.Number == number && port.TLS != secure {
			return true
		}
	}
	return false
}

// table returns no port at all until there is a route.
func (b *builder) table() (ports []ingress.Port) {
	routed := false
	for _, key := range slices.SortedFunc(maps.Keys(b.ports), netip.AddrPort.Compare) {
		port := *b.ports[key]
		slices.SortStableFunc(port.Routes, ingress.CompareRoutes)
		port.Routes = appendIf(!port.Address.IsValid(), port.Routes, b.last[port.Number]...)
		ports, routed = append(ports, port), routed || len(port.Routes) > 0
	}
	if !routed {
		return nil
	}
	return ports
}

// keyPair returns a Secret's certificate and key as one text.
func (b *builder) keyPair(namespace, name string) ([]byte, error) {
	secret, err := b.secrets.Secrets(namespace).Get(name)
	if err != nil {
		return nil, fmt.Errorf("the Secret %s/%s does not exist", namespace, name)
	}
	pem := slices.Concat(secret.Data[corev1.TLSCertKey], []byte("\n"), secret.Data[corev1.TLSPrivateKeyKey])
	if _, err := tls.X509KeyPair(pem, pem); err != nil {
		return nil, fmt.Errorf("the Secret %s/%s has no certificate and matching key in tls.crt and tls.key", namespace, name)
	}
	return pem, nil
}

func (b *builder) addCertificate(to *ingress.Port, host, namespace, name string, pem []byte) {
	key := fmt.Sprintf("%.8x", sha256.Sum256([]byte(namespace+"/"+name)))
	b.keys[key], to.Certificates = pem, append(to.Certificates, ingress.Certificate{Host: host, Name: key})
}

var errProtocol = errors.New("the ingress speaks only HTTP and h2c to pods")

// backend finds a Service's port by its name, or else its number.
func (b *builder) backend(namespace, name, portName string, number int32) (ingress.Backend, error) {
	service, err := b.services.Services(namespace).Get(name)
	if err != nil {
		return ingress.Backend{}, fmt.Errorf("the Service %s/%s does not exist", namespace, name)
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return ingress.Backend{}, fmt.Errorf("the Service %s/%s is an ExternalName, which could lead anywhere; give it an EndpointSlice instead", namespace, name)
	}
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Protocol == corev1.ProtocolTCP && (portName != "" && p.Name == portName || portName == "" && p.Port == number)
	})
	if i < 0 {
		return ingress.Backend{}, fmt.Errorf("the Service %s/%s has no TCP port %s", namespace, name, cmp.Or(portName, fmt.Sprint(number)))
	}
	if foreign := traefikAnnotations(service.Annotations, serversScheme); len(foreign) > 0 {
		return ingress.Backend{}, fmt.Errorf("the Service %s/%s has %s, which Skerry does not implement", namespace, name, foreign[0])
	}
	port := service.Spec.Ports[i]
	backend := ingress.Backend{Service: ingress.ServiceKey(namespace, name, port.Name), Weight: 1}
	switch protocol := strings.ToLower(cmp.Or(service.Annotations[serversScheme], ptr.Deref(port.AppProtocol, ""))); protocol {
	case "h2c", "kubernetes.io/h2c", "grpc":
		backend.H2C = true
	case "https", "kubernetes.io/wss":
		return ingress.Backend{}, fmt.Errorf("the Service %s/%s wants %s, but %w", namespace, name, protocol, errProtocol)
	}
	return backend, nil
}

// traefikAnnotations lists those, of any version of Traefik, that are not among the known.
func traefikAnnotations(annotations map[string]string, known ...string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(annotations)), func(key string) bool {
		return !strings.HasPrefix(key, "traefik.") && !strings.HasPrefix(key, "ingress.kubernetes.io/") || slices.Contains(known, key)
	})
}
