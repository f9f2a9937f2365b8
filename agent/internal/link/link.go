// Package link keeps a node connected to a server: it joins, holds the tunnel
// open, and finds a server again when the connection is lost.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"skerry/agent/internal/identity"
	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/internal/token"
	"skerry/internal/tunnel"
	"skerry/internal/wire"
)

// Options say who the node is and where it belongs.
type Options struct {
	// Server is the host:port from the settings.
	Server   string
	Token    *token.Token // may be nil
	Node     wire.NodeRequest
	Identity identity.Dir
}

// Hooks connect a Link to the rest of the node.
type Hooks struct {
	// Servers lists the addresses to try, best first.
	Servers func() []string
	// Learn receives what a server says on each connect. An error ends Run.
	Learn func(server string, info *wire.ClusterInfo) error
	// Changed is called when the link comes up or goes down.
	Changed func()
	// Stale reports whether the node needs new certificates.
	Stale func() bool
	// Issue, if set, signs those in the server's place.
	Issue wire.Issuer
	// Self is the host at which the node reaches its own ports.
	Self string
}

// Status is the state of the link.
type Status struct {
	Connected bool `json:"connected"`
	// Server is the one in use, or else the last.
	Server string    `json:"server"`
	Since  time.Time `json:"since"`
	Cause  string    `json:"cause,omitempty"`
}

// Link is a node's connection to its server.
type Link struct {
	Options
	hooks Hooks
	wake  supervise.Trigger

	mu      sync.Mutex // guards the rest
	status  Status
	session *Session
	up      chan struct{} // closed while there is a session
}

// New returns a Link that is down.
func New(o Options, hooks Hooks) *Link {
	return &Link{Options: o, hooks: hooks, wake: supervise.NewTrigger(), up: make(chan struct{}), status: Status{Server: o.Server, Since: time.Now()}}
}

// Wake cuts a back-off short, because there is something new to try.
func (l *Link) Wake() { l.wake.Fire() }

// Status returns the link's state.
func (l *Link) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

// Await returns the session, as soon as there is one.
func (l *Link) Await(ctx context.Context) (*Session, error) {
	for {
		l.mu.Lock()
		session, up := l.session, l.up
		l.mu.Unlock()
		if session != nil {
			return session, nil
		}
		select {
		case <-up:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

const (
	// quiet is how long the link may be down unremarked: a server's restart.
	quiet        = 10 * time.Second
	afterRefusal = 30 * time.Second
)

// Run keeps the link up until ctx ends.
func (l *Link) Run(ctx context.Context, report func(error)) error {
	backoff := newBackoff()
	// Deleting the Node of a running agent must keep it out, token or not.
	mayRejoin := l.Token != nil && !supervise.Restarted()
	for {
		c, config, err := l.race(ctx)
		if err == nil {
			err = l.use(ctx, c, config, mayRejoin, func() {
				mayRejoin = false
				report(nil)
			})
		}
		if ctx.Err() != nil || errors.Is(err, supervise.ErrRestart) {
			return err
		}
		if errors.Is(err, errLost) && time.Since(l.Status().Since) > time.Second {
			backoff.Reset()
		}
		status, delay := l.set(nil, err), backoff.Next()
		if errors.As(err, new(*wire.Refusal)) && !refused(err, wire.Busy) {
			delay = afterRefusal
		} else if time.Since(status.Since) < quiet {
			err = errors.New(status.Cause) // with no fix, it is not logged yet
		}
		report(err)
		select {
		case <-time.After(delay):
		case <-l.wake:
		case <-ctx.Done():
		}
	}
}

var errLost = errors.New("the connection was lost")

// use runs a session on c until it ends.
func (l *Link) use(ctx context.Context, c *conversation, config *tls.Config, mayRejoin bool, up func()) error {
	defer c.NetConn().Close()
	info, err := askJSON[wire.ClusterInfo](ctx, c, wire.ClusterRoute, nil, nil)
	if refused(err, wire.Revoked) && mayRejoin {
		if err = l.Identity.Replace(ctx, l.Node, c.issuer(l.Token)); err == nil {
			return supervise.Restart(errors.New("the node has joined again"))
		}
	}
	if err == nil && l.hooks.Stale() {
		config, err = l.renew(ctx, c)
	}
	if err != nil {
		return explain(c.server, err)
	}
	if err := l.hooks.Learn(c.server, info); err != nil {
		return err
	}
	if _, err := c.ask(ctx, wire.TunnelRoute, nil, nil); err != nil {
		return explain(c.server, err)
	}

	ctx, end := context.WithCancel(ctx)
	defer end()
	l.set(newSession(ctx, c.server, config), nil)
	up()
	err = tunnel.Serve(ctx, tunnel.Conn{Conn: c.Conn, Reader: c.reader}, l.hooks.Self)
	return fmt.Errorf("%w: %w", errLost, err)
}

func (l *Link) renew(ctx context.Context, c *conversation) (*tls.Config, error) {
	issue := l.hooks.Issue
	if issue == nil {
		issue = c.issuer(nil)
	}
	if err := l.Identity.Renew(ctx, l.Node, issue); err != nil {
		return nil, err
	}
	ca, _ := l.Identity.TrustedCA()
	return l.tlsConfig(ca)
}

// race dials every known server, each a moment after the one before, and
// keeps the first that proves to be ours.
func (l *Link) race(ctx context.Context) (*conversation, *tls.Config, error) {
	const headStart = 300 * time.Millisecond
	ca, _ := l.Identity.TrustedCA()
	config, err := l.tlsConfig(ca)
	if err != nil {
		return nil, nil, health.Problemf("restart Skerry with a token", "the node's identity in %s is damaged: %w", l.Identity, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	servers := l.hooks.Servers()
	errs := make([]error, len(servers))
	won := make(chan *conversation, 1)
	var wg sync.WaitGroup
	for i, server := range servers {
		wg.Go(func() {
			if !supervise.Sleep(ctx, time.Duration(i)*headStart) {
				errs[i] = ctx.Err()
				return
			}
			var c *conversation
			if c, errs[i] = converse(ctx, server, config); errs[i] != nil {
				return
			}
			select {
			case won <- c:
				cancel()
			default:
				c.NetConn().Close()
			}
		})
	}
	wg.Wait()
	if slices.Contains(errs, nil) {
		return <-won, config, nil
	}
	return nil, nil, explain(servers[0], errs[0])
}

// set records a new session, or why there is none.
func (l *Link) set(session *Session, cause error) Status {
	l.mu.Lock()
	changed := l.status.Connected != (session != nil)
	l.session, l.status.Connected, l.status.Cause = session, session != nil, ""
	if session != nil {
		l.status.Server = session.Server
		close(l.up)
	} else {
		l.status.Cause, _ = health.Explain(cause)
		if changed {
			l.up = make(chan struct{})
		}
	}
	if changed {
		l.status.Since = time.Now()
	}
	status := l.status
	l.mu.Unlock()
	if changed {
		l.hooks.Changed()
	}
	return status
}
