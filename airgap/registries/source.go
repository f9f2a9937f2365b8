package registries

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry/internal/certs"
	"skerry/internal/health"
)

// Source is one place that may have an image.
type Source struct {
	// Host is the endpoint's host and port, which is also its key under "configs".
	Host string
	// Resolver fetches the image from there, under the image's original name.
	Resolver remotes.Resolver
	// Private is whether it may be shown a login or a client certificate.
	Private bool
}

// Sources returns the places to try for an image, in order. pod is the login
// that the pod brings, if any; only the image's own registry is shown it.
func (c *Config) Sources(image reference.Named, pod Login) []Source {
	registry, name := reference.Domain(image), reference.Path(image)
	var sources []Source
	for _, e := range c.endpoints(registry) {
		a, _ := lookup(c.hosts, e.Host)
		if pod != (Login{}) && sameHost(e.Host, registry) {
			a.login = pod
		}
		host := registryHost(e, a)
		private := a.login != (Login{}) || a.tls != nil && len(a.tls.certificates) > 0
		sources = append(sources, Source{Host: e.Host, Private: private, Resolver: renamingResolver{
			Resolver: docker.NewResolver(docker.ResolverOptions{
				Hosts: func(string) ([]docker.RegistryHost, error) { return []docker.RegistryHost{host}, nil },
			}),
			from: image.Name(),
			to:   registry + "/" + c.repository(registry, name, e),
		}})
	}
	return sources
}

// Explain adds the source's name to an error from its Resolver, and the fix if
// registries.yaml has one.
func (s Source) Explain(err error) error {
	var unknownCA x509.UnknownAuthorityError
	switch {
	case errors.As(err, &unknownCA):
		return health.Problemf(fmt.Sprintf("set configs.%q.tls.ca_file in registries.yaml", s.Host), "%s: %w", s.Host, err)
	case certs.OutOfDate(err) != nil:
		return health.Problemf("set this machine's time, or if that is right, renew the registry's certificate",
			"the certificate of %s %s: %w", s.Host, certs.Dates(certs.OutOfDate(err), time.Now()), err)
	case errors.Is(err, http.ErrSchemeMismatch):
		return health.Problemf(fmt.Sprintf("list http://%s as an endpoint in registries.yaml", s.Host), "%s: %w", s.Host, err)
	}
	return fmt.Errorf("%s: %w", s.Host, err)
}

func registryHost(e endpoint, a access) docker.RegistryHost {
	// containerd's transport takes its proxy from the environment.
	var transport http.RoundTripper = docker.DefaultHTTPTransport(a.tls.config())
	if e.schemeGuessed && a.tls == nil && docker.IsLocalhost(e.Host) {
		// As in containerd and Docker, a registry on loopback needs no settings.
		transport = docker.NewHTTPFallback(transport)
	}
	client := &http.Client{Transport: stallGuard{transport, stallLimit}}
	login := func(host string) (string, string, error) {
		if host != e.Host { // a redirect's target
			return "", "", nil
		}
		return a.login.Username, a.login.Secret, nil
	}
	return docker.RegistryHost{
		Client:       client,
		Authorizer:   docker.NewDockerAuthorizer(docker.WithAuthClient(client), docker.WithAuthCreds(login)),
		Scheme:       e.Scheme,
		Host:         e.Host,
		Path:         e.Path,
		Capabilities: docker.HostCapabilityResolve | docker.HostCapabilityPull,
	}
}

// config is called for each pull, so that a node that never pulls never loads
// the system's CAs.
func (t *tlsSettings) config() *tls.Config {
	if t == nil {
		return nil
	}
	config := &tls.Config{Certificates: t.certificates, InsecureSkipVerify: t.skipVerify}
	if t.caPEM != nil {
		// The system's CAs stay: registries redirect to token and storage services.
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM(t.caPEM)
		config.RootCAs = pool
	}
	return config
}

// renamingResolver asks for a repository under another name. Renaming here,
// and not in the URL, gives token requests the right scope too.
type renamingResolver struct {
	remotes.Resolver
	from, to string
}

func (r renamingResolver) rename(ref string) string { return r.to + strings.TrimPrefix(ref, r.from) }

func (r renamingResolver) Resolve(ctx context.Context, ref string) (string, ocispec.Descriptor, error) {
	if _, err := reference.WithName(r.to); err != nil {
		return "", ocispec.Descriptor{}, health.Problemf("correct the rewrite in registries.yaml",
			"%s is rewritten to %q, which is not a repository name", r.from, r.to)
	}
	_, desc, err := r.Resolver.Resolve(ctx, r.rename(ref))
	return ref, desc, err
}

func (r renamingResolver) Fetcher(ctx context.Context, ref string) (remotes.Fetcher, error) {
	return r.Resolver.Fetcher(ctx, r.rename(ref))
}
