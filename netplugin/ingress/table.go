// Package ingress is the routing table that a server works out from Ingresses
// and the Gateway API, and a node's part in serving it.
package ingress

import (
	"net/netip"
	"time"
)

// Table is the content of wire.IngressDocument.
type Table struct {
	// Nodes serve it. All others pass connections on to them.
	Nodes []string `json:"nodes"`
	// Secret, in wire.SystemNamespace, has a PEM chain and key under each Certificate.Name.
	Secret         string         `json:"secret,omitempty"`
	TrustedProxies []netip.Prefix `json:"trustedProxies,omitempty"`
	Ports          []Port         `json:"ports"`
}

// Port is one that every node listens on. A table has one for each address at
// which a number is served; they agree on TLS.
type Port struct {
	// Address is a Gateway's own. Without one, it serves all that no Gateway owns.
	Address      netip.Addr    `json:"address,omitzero"`
	Number       uint16        `json:"number"`
	TLS          bool          `json:"tls,omitempty"`
	Certificates []Certificate `json:"certificates,omitempty"`
	// Routes are in order of precedence.
	Routes []Route `json:"routes,omitempty"`
}

// Certificate is for a host, a *.wildcard, or if that is empty, for any.
type Certificate struct {
	Host string `json:"host,omitempty"`
	Name string `json:"name"`
}

// Route says what to do with the requests that it matches.
type Route struct {
	// Host is a name, a *.wildcard, or empty for all.
	Host string `json:"host,omitempty"`
	// OneLabel has a wildcard stand for one label only, as in an Ingress.
	OneLabel bool `json:"oneLabel,omitempty"`
	Match
	Filters
	// Status, if set, is the answer in place of any backend's.
	Status   int       `json:"status,omitempty"`
	Backends []Backend `json:"backends,omitempty"`

	Timeout        time.Duration `json:"timeout,omitempty"`
	BackendTimeout time.Duration `json:"backendTimeout,omitempty"`
}

// The ways to match a path.
const (
	Exact  = "exact"
	Regexp = "regexp"
	// Prefix matches whole segments.
	Prefix = "prefix"
	// TextPrefix matches any start, as Traefik does for ImplementationSpecific.
	TextPrefix = "text"
)

// Match is the conditions of a route, beside its host.
type Match struct {
	PathType string      `json:"pathType"`
	Path     string      `json:"path"`
	Method   string      `json:"method,omitempty"`
	Headers  []Condition `json:"headers,omitempty"`
	Query    []Condition `json:"query,omitempty"`
	// AnyService marks the pattern of a gRPC method in whichever service. Only sorting needs it.
	AnyService bool `json:"-"`
}

// Condition is on a header or a query parameter.
type Condition struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Regexp bool   `json:"regexp,omitempty"`
}

// Filters change a request or its answer.
type Filters struct {
	Request  Headers `json:"request,omitzero"`
	Response Headers `json:"response,omitzero"`
	Rewrite  Target  `json:"rewrite,omitzero"`
	Redirect Target  `json:"redirect,omitzero"`
}

// Headers is a change to headers.
type Headers struct {
	Set    map[string]string `json:"set,omitempty"`
	Add    map[string]string `json:"add,omitempty"`
	Remove []string          `json:"remove,omitempty"`
}

// Target is the parts of a URL to replace.
type Target struct {
	Scheme string `json:"scheme,omitempty"`
	Host   string `json:"host,omitempty"`
	Port   uint16 `json:"port,omitempty"`
	// Path replaces the whole path, and Prefix the part that the route matched.
	Path   *string `json:"path,omitempty"`
	Prefix *string `json:"prefix,omitempty"`
	// Status is that of a redirect.
	Status int `json:"status,omitempty"`
}

// Backend takes a share of a route's requests.
type Backend struct {
	// Service is NAMESPACE/NAME:PORT-NAME, or empty for a reference that is not valid.
	Service string `json:"service,omitempty"`
	Weight  int32  `json:"weight"`
	H2C     bool   `json:"h2c,omitempty"`
	Filters
}

// ServiceKey returns a Backend.Service.
func ServiceKey(namespace, name, port string) string { return namespace + "/" + name + ":" + port }

// Config is all that the proxy is told, again on each change.
type Config struct {
	Table
	Bind netip.Addr
	// Keys is the Secret's data, and Endpoints each Backend.Service's addresses.
	Keys      map[string][]byte
	Endpoints map[string][]string
}

// Command is the subcommand that runs the proxy.
const Command = "ingress"
