package registries

import (
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"skerry/internal/health"
	"skerry/internal/textfile"
)

// maxPEMSize has room for a whole system's CA bundle.
const maxPEMSize = 4 << 20

// readSection reads "mirrors" or "configs", which are both keyed by host.
func readSection[T any](p *parser, node *yaml.Node, section string, into map[string]T, read func(pair) T) {
	for _, entry := range p.pairs(node, section) {
		host := strings.TrimSpace(entry.key.Value)
		if host != wildcard {
			e, ok := parseEndpoint(host)
			if !ok || e.Path != "/v2" && !sameHost(e.Host, hubName) { // Docker's config names the Hub with /v1/
				p.fail(entry.key, `write a host with an optional port, such as registry.example.com:5000, or "*"`, "a key in %s is not a host", section)
			}
			host = e.Host
		}
		if slices.Contains([]string{"mirrors", "configs", "endpoint", "rewrite", "auth", "tls"}, host) {
			p.fail(entry.key, "check its indentation", "%q stands where %s expects a host", host, section)
		}
		if _, twice := into[host]; twice {
			p.fail(entry.key, "join the two entries", "%q appears twice in %s", host, section)
		}
		into[host] = read(entry)
	}
}

func (p *parser) mirror(entry pair) mirror {
	m := mirror{line: entry.key.Line}
	fields := p.fields(entry.value, "an entry of mirrors", "endpoint", "rewrite")
	for _, item := range items(fields["endpoint"]) {
		text := strings.TrimSpace(p.text(item, "an endpoint"))
		if text == "" {
			continue
		}
		e, ok := parseEndpoint(text)
		if strings.Contains(text, "@") {
			p.fail(item, "move the login to configs.HOST.auth", "an endpoint cannot hold a login")
		} else if !ok {
			p.fail(item, `write one URL a line, each after "- ", such as https://mirror.example.com:5000`, "the endpoint is not an http or https URL")
		}
		if e.Host == hubName {
			e.Host = hubHost
		}
		m.endpoints = append(m.endpoints, e)
	}
	for _, rule := range p.pairs(fields["rewrite"], "rewrite") {
		m.rewrites = append(m.rewrites, p.rewrite(rule))
	}
	return m
}

// parseEndpoint reads [scheme://]host[:port][/path]. A path replaces /v2.
func parseEndpoint(text string) (e endpoint, ok bool) {
	if e.schemeGuessed = !strings.Contains(text, "://"); e.schemeGuessed {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil ||
		strings.ContainsAny(text, "*,;?#\"' ") || strings.HasSuffix(u.Host, ":") {
		return e, false
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return e, false
	}
	e.URL = url.URL{Scheme: u.Scheme, Host: strings.ToLower(u.Host), Path: path.Clean("/" + u.Path)}
	if e.Path == "/" {
		e.Path = "/v2"
	}
	return e, true
}

func (p *parser) rewrite(rule pair) rewrite {
	pattern, err := regexp.Compile(rule.key.Value)
	if err != nil {
		p.fail(rule.key, `write a regular expression, such as "^library/(.*)"`, "%v", err)
		return rewrite{}
	}
	replacement := p.text(rule.value, "a replacement")
	// Go expands a group that does not exist to nothing, and reads $1_x as one name.
	for _, use := range regexp.MustCompile(`\$\{?(\w+)`).FindAllStringSubmatch(replacement, -1) {
		if n, err := strconv.Atoi(use[1]); (err != nil || n > pattern.NumSubexp()) && pattern.SubexpIndex(use[1]) < 0 {
			p.fail(rule.value, "put the group in parentheses, and write ${1} when a letter, digit or _ follows",
				"the pattern %q has no group $%s", rule.key.Value, use[1])
		}
	}
	return rewrite{pattern, replacement}
}

func (p *parser) access(entry pair) access {
	fields := p.fields(entry.value, "an entry of configs", "auth", "tls")
	return access{line: entry.key.Line, login: p.login(fields["auth"]), tls: p.tls(fields["tls"])}
}

func (p *parser) login(node *yaml.Node) Login {
	fields := p.fields(node, "auth", "username", "password", "auth", "identity_token")
	// A block scalar ends in a line break that is no part of the secret.
	text := func(key string) string { return strings.TrimRight(p.text(fields[key], key), "\n") }
	login, err := NewLogin(text("username"), text("password"), text("auth"), text("identity_token"))
	if err != nil {
		p.fail(node, "set username and password, or auth, or identity_token", "%v", err)
	} else if login.Username != "" && login.Secret == "" {
		p.warn(node.Line, "there is a username but no password. Fix: set password, in quotes if it begins with # or &")
	}
	return login
}

func (p *parser) tls(node *yaml.Node) *tlsSettings {
	fields := p.fields(node, "tls", "ca_file", "cert_file", "key_file", "insecure_skip_verify")
	t := &tlsSettings{
		caPEM:      p.pemFile(fields["ca_file"], "ca_file"),
		skipVerify: p.boolean(fields["insecure_skip_verify"], "insecure_skip_verify"),
	}
	if t.caPEM != nil && !x509.NewCertPool().AppendCertsFromPEM(t.caPEM) {
		p.fail(fields["ca_file"], "name a file that has -----BEGIN CERTIFICATE-----", "ca_file holds no certificate")
	}
	cert, key := p.pemFile(fields["cert_file"], "cert_file"), p.pemFile(fields["key_file"], "key_file")
	if key == nil {
		key = cert // one file may hold both
	}
	if key != nil {
		pair, err := tls.X509KeyPair(cert, key)
		if err != nil {
			p.fail(node, "set cert_file and key_file to a PEM certificate and its unencrypted key", "the client certificate is unusable: %v", err)
		}
		t.certificates = []tls.Certificate{pair}
	}
	if t.caPEM == nil && key == nil && !t.skipVerify {
		return nil
	}
	return t
}

// pemFile reads the file that a value names, relative to registries.yaml.
func (p *parser) pemFile(node *yaml.Node, what string) []byte {
	name := strings.TrimSpace(p.text(node, what))
	if name == "" {
		return nil
	}
	if strings.Contains(name, "-----BEGIN") {
		p.fail(node, "save the PEM text in a file and name that", "%s holds PEM text, not a path", what)
		return nil
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(filepath.Dir(p.path), name)
	}
	text, err := textfile.Read(name, maxPEMSize)
	if err != nil {
		cause, _ := health.Explain(err)
		p.fail(node, "name a readable file in PEM format", "%s: %s", what, cause)
		return nil
	}
	return append(text, '\n') // never nil, even for an empty file
}
