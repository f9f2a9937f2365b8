package link

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/wire"
)

// Join makes the node a member, waiting for the server as long as it takes,
// and returns what the node must know of the cluster. With a key that the
// server knows, it needs no token.
func Join(ctx context.Context, o Options, report func(error)) (*wire.ClusterInfo, error) {
	backoff := newBackoff()
	for {
		info, err := o.joinOnce(ctx)
		switch {
		case err == nil:
			return info, nil
		case errors.Is(err, supervise.ErrBadSettings):
			return nil, err
		case errors.Is(err, errWrongCA), final(err):
			return nil, supervise.BadSettings(explain(o.Server, err))
		}
		report(explain(o.Server, err))
		if !supervise.Sleep(ctx, backoff.Next()) {
			return nil, ctx.Err()
		}
	}
}

func newBackoff() supervise.Backoff {
	return supervise.Backoff{Min: 200 * time.Millisecond, Max: 2 * time.Second}
}

func (o Options) joinOnce(ctx context.Context) (*wire.ClusterInfo, error) {
	trusted := o.Identity.TrustedCAs()
	known := trusted != nil
	if !known {
		root, err := o.fetchCA(ctx)
		if err != nil {
			return nil, err
		}
		trusted = append(trusted, root)
	}
	config, err := o.tlsConfig(trusted)
	if err != nil {
		return nil, supervise.BadSettings(err)
	}
	c, err := direct(o.Server).converse(ctx, config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if err := o.Identity.Renew(ctx, o.Node, c.issuer(o.Token)); err != nil {
		return nil, err
	}
	if !known && o.Token.CAHash == "" {
		log.Warnf("A short token cannot check the server, so its CA was taken on trust. Fix: next time use the full token")
	}
	// The connection has shown the very key that the server now knows.
	return askJSON[wire.ClusterInfo](ctx, c, wire.ClusterRoute, nil, nil)
}

// fetchCA sends nothing secret, because it cannot know who answers.
func (o Options) fetchCA(ctx context.Context) (*x509.Certificate, error) {
	if o.Token == nil {
		return nil, supervise.BadSettings(health.Problemf("give it --token, from server/token in the server's data directory", "this node has not joined a cluster"))
	}
	c, err := direct(o.Server).converse(ctx, &tls.Config{InsecureSkipVerify: true})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	ca, err := c.ask(ctx, wire.CARoute+"?pin="+o.Token.CAHash, nil, nil)
	if err != nil {
		return nil, err
	}
	hash, root, err := token.PinCA(ca)
	if err != nil || o.Token.CAHash != "" && hash != o.Token.CAHash {
		return nil, supervise.BadSettings(health.Problemf("check that --server and the token are of the same cluster; the token was not sent",
			"the CA of %s is not the one that the token pins", o.Server))
	}
	return root, nil
}

func (o Options) tlsConfig(trusted []*x509.Certificate) (*tls.Config, error) {
	proof, err := o.Identity.Proof(o.Node.Name)
	if err != nil {
		return nil, err
	}
	return tlsConfig(trusted, proof), nil
}

// CheckToken refuses a token of another cluster than the node has joined.
func (o Options) CheckToken() error {
	if pins := o.Identity.Trust().Pins; len(pins) == 0 || o.Token == nil || o.Token.CAHash == "" || slices.Contains(pins, o.Token.CAHash) {
		return nil
	}
	return supervise.BadSettings(health.Problemf("to move it to the token's cluster, run `skerry killall` and remove "+string(o.Identity),
		"this node has joined a cluster whose CA is not the one that the token pins"))
}
