package link

import (
	"context"
	"crypto/tls"
	"time"

	"skerry/internal/log"
)

func (l *Link) renew(ctx context.Context, c *conversation) (*tls.Config, error) {
	issue := l.hooks.Issue
	if issue == nil {
		issue = c.issuer(nil)
	}
	if err := l.Identity.Renew(ctx, l.Node, issue); err != nil {
		return nil, err
	}
	log.Infof("Renewed this node's certificates")
	return l.tlsConfig(l.Identity.TrustedCAs())
}

// awaitStale ends the session once the certificates need renewing. The next
// connect renews them, and a connection is judged by the one that it began with.
func (l *Link) awaitStale(ctx context.Context, end func()) {
	period := time.Minute
	if l.hooks.Stale() { // even new ones are, so asking again would not help
		period = 24 * time.Hour
	}
	for {
		select {
		case <-time.After(period):
		case <-l.recheck:
		case <-ctx.Done():
			return
		}
		if l.hooks.Stale() {
			end()
			return
		}
	}
}
