// Package registries reads registries.yaml and turns it into the ordered list
// of places from which an image may be pulled.
package registries

import (
	"crypto/tls"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	wildcard = "*"
	// Docker Hub's images are named after hubName and served by hubHost.
	hubName = "docker.io"
	hubHost = "registry-1.docker.io"
)

// Config is the content of registries.yaml. The zero Config pulls every image
// from its own registry.
type Config struct {
	mirrors        map[string]mirror // by registry
	hosts          map[string]access // by endpoint host
	disableDefault bool
}

// mirror is an entry under "mirrors".
type mirror struct {
	line      int
	endpoints []endpoint
	rewrites  []rewrite
}

// endpoint is the root of a registry API.
type endpoint struct {
	url.URL
	schemeGuessed bool
}

type rewrite struct {
	pattern     *regexp.Regexp
	replacement string
}

// access is an entry under "configs": how to reach one host.
type access struct {
	line  int
	login Login
	tls   *tlsSettings
}

type tlsSettings struct {
	caPEM        []byte
	certificates []tls.Certificate
	skipVerify   bool
}

// endpoints returns where to look for a registry's images, in order.
func (c *Config) endpoints(registry string) []endpoint {
	m, _ := lookup(c.mirrors, registry)
	listed := slices.ContainsFunc(m.endpoints, func(e endpoint) bool { return e.isDefaultOf(registry) })
	if listed || c.disableDefault && len(m.endpoints) > 0 {
		return m.endpoints
	}
	return append(slices.Clone(m.endpoints), defaultEndpoint(registry))
}

// repository returns the name that a registry's repository has at an endpoint.
func (c *Config) repository(registry, name string, at endpoint) string {
	if at.isDefaultOf(registry) {
		return name
	}
	m, _ := lookup(c.mirrors, registry)
	for _, r := range m.rewrites {
		if r.pattern.MatchString(name) {
			return r.pattern.ReplaceAllString(name, r.replacement)
		}
	}
	return name
}

func defaultEndpoint(registry string) endpoint {
	if registry == hubName {
		registry = hubHost
	}
	return endpoint{URL: url.URL{Scheme: "https", Host: registry, Path: "/v2"}, schemeGuessed: true}
}

// isDefaultOf compares text, so that spelling out :443 makes a registry its
// own mirror, to which rewrites apply.
func (e endpoint) isDefaultOf(registry string) bool {
	return e.URL == defaultEndpoint(registry).URL
}

// lookup returns the entry for a host, else the wildcard's, and its key.
func lookup[T any](entries map[string]T, host string) (entry T, key string) {
	for _, key := range append(spellings(host), wildcard) {
		if entry, ok := entries[key]; ok {
			return entry, key
		}
	}
	return entry, ""
}

// spellings returns the ways to write a host, the given one first.
func spellings(host string) []string {
	host = strings.ToLower(host)
	bare := strings.TrimSuffix(host, ":443")
	if hub := []string{hubName, hubHost, "index.docker.io"}; slices.Contains(hub, bare) {
		return append([]string{host}, hub...)
	}
	return []string{host, bare, bare + ":443"}
}

func sameHost(a, b string) bool { return slices.Contains(spellings(a), strings.ToLower(b)) }
