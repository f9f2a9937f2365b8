package gather

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"oras.land/oras-go/v2/registry/remote/credentials"

	"skerry/airgap/registries"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/progress"
)

// pull tries the places that a node would.
func (g *gatherer) pull(ctx context.Context, name reference.Named) error {
	var failures []error
	for _, source := range g.Registries.Sources(name, dockerLogin(ctx, reference.Domain(name))) {
		err := g.pullFrom(ctx, source, name.String())
		if err == nil || errors.Is(err, errWrongArch) || ctx.Err() != nil {
			return err
		}
		failures = append(failures, source.Explain(err))
	}
	return health.Summarize("check the name, use `docker login`, give it with --image-archive, or leave it out with --skip-image", failures...)
}

func (g *gatherer) pullFrom(ctx context.Context, source registries.Source, name string) error {
	progress.Show("Looking for " + name)
	_, root, err := source.Resolver.Resolve(ctx, name)
	if err != nil {
		return err
	}
	fetcher, err := source.Resolver.Fetcher(ctx, name)
	if err != nil {
		return err
	}
	return g.addImage(ctx, name, root, func(ctx context.Context, desc ocispec.Descriptor) error {
		if g.present(ctx, desc) == nil {
			return nil
		}
		body, err := fetcher.Fetch(ctx, desc)
		if err != nil {
			return err
		}
		defer body.Close()
		meter := &progress.Meter{What: "Pulling " + name, Total: desc.Size}
		if err = content.WriteBlob(ctx, g.store, desc.Digest.String(), io.TeeReader(io.LimitReader(body, desc.Size), meter), desc); err != nil {
			_ = g.store.Abort(ctx, desc.Digest.String()) // or the next source would add to bad bytes
		}
		return err
	})
}

// dockerLogin returns what `docker login` has stored for a registry, if anything.
func dockerLogin(ctx context.Context, registry string) registries.Login {
	store, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	if err != nil {
		log.Debugf("Docker's logins cannot be read: %v", err)
		return registries.Login{}
	}
	found, err := store.Get(ctx, credentials.ServerAddressFromRegistry(registry))
	if err != nil {
		warnf("Docker's login for %s cannot be read, so it is asked without", registry) // the error may quote it
	}
	if found.RefreshToken != "" {
		found.Username = ""
	}
	return registries.Login{Username: found.Username, Secret: cmp.Or(found.RefreshToken, found.Password)}
}
