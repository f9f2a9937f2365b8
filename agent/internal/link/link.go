// Package link keeps a node connected to a server: it joins, holds the tunnel
// open, and finds a server again when the connection is lost.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"skerry/agent/internal/identity"
	"skerry/internal/clock"
	"skerry/internal/health"
	"skerry/internal/lean"
	"skerry/internal/log"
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
	// Relays lists the peers to try after those.
	Relays func() []Relay
	// Failed is called after each attempt that fails.
	Failed func(revoked bool)
	// Learn receives what a server says on each connect. An error ends Run.
	Learn func(server string, info *wire.ClusterInfo) error
	// Rejoined is told which server took the node in again, before the restart.
	Rejoined func(server string)
	// Changed is called when the link comes up or goes down.
	Changed func()
	// Stale reports whether the node needs new certificates.
	Stale func() bool
	// Lineage returns the cluster's, as last learnt.
	Lineage func() string
	// Issue, if set, signs those in the server's place.
	Issue wire.Issuer
	// OutageFile, if set, keeps the start of an outage across reboots.
	OutageFile string
	// Self is the host at which the node reaches its own ports.
	Self string
}

// Relay is a peer that may have a link to lend.
type Relay struct {
	Name string
	Dial func(context.Context) (net.Conn, error)
}

// Status is the state of the link.
type Status struct {
	Connected bool `json:"connected"`
	// Server is the one in use, or else the last.
	Server string `json:"server"`
	// Via is the peer that relays, if one does.
	Via   string    `json:"via,omitempty"`
	Since time.Time `json:"since"`
	Cause string    `json:"cause,omitempty"`
}

// Direct reports whether the node reaches a server by itself.
func (s Status) Direct() bool { return s.Connected && s.Via == "" }

// Link is a node's connection to its server.
type Link struct {
	Options
	hooks   Hooks
	wake    supervise.Trigger
	recheck supervise.Trigger
	clock   clock.Remote

	mu      sync.Mutex // guards the rest
	status  Status
	session *Session
	up      chan struct{} // closed while there is a session
}

// New returns a Link that is down.
func New(o Options, hooks Hooks) *Link {
	return &Link{Options: o, hooks: hooks, wake: supervise.NewTrigger(), recheck: supervise.NewTrigger(),
		up: make(chan struct{}), status: Status{Server: o.Server, Since: outage(hooks.OutageFile).since()}}
}

// Wake cuts a back-off short, because there is something new to try.
func (l *Link) Wake() { l.wake.Fire() }

// Recheck has the link look at the node's certificates now.
func (l *Link) Recheck() { l.recheck.Fire() }

// ServerTime is what the clock of the last server to answer reads.
func (l *Link) ServerTime() time.Time { return l.clock.Now() }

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

	headStart     = 200 * time.Millisecond
	relayHandicap = time.Second
	retryDirect   = 5 * time.Second
)

// Run keeps the link up until ctx ends.
func (l *Link) Run(ctx context.Context, report func(error)) error {
	backoff := newBackoff()
	// Deleting the Node of a running agent must keep it out, token or not.
	mayRejoin := l.Token != nil && !supervise.Restarted()
	for {
		c, config, err := l.race(ctx)
		began := time.Now()
		if err == nil {
			err = l.use(ctx, c, config, mayRejoin, func() {
				mayRejoin = false
				report(nil)
			})
		}
		if ctx.Err() != nil || errors.Is(err, supervise.ErrRestart) {
			return err
		}
		if errors.Is(err, errLost) && time.Since(began) > time.Second {
			backoff.Reset()
		}
		status, delay := l.set(nil, err), backoff.Next()
		l.hooks.Failed(refused(err, wire.Revoked))
		if final(err) {
			delay = afterRefusal
		} else if time.Since(status.Since) < quiet {
			err = health.Passing(err)
		} else {
			outage(l.hooks.OutageFile).begin(status.Since)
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
	l.clock.Note(c.header)
	info, err := c.info, c.refusal
	if refused(err, wire.Revoked) && (mayRejoin || l.restoredSince(err)) {
		if err = l.Identity.Replace(ctx, l.Node, c.issuer(l.Token)); err == nil {
			l.hooks.Rejoined(c.server)
			return supervise.Restart(errors.New("the node has joined again"))
		}
	}
	if err == nil && (l.hooks.Stale() || info.Trust != l.Identity.Trust().Digest) {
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
	if c.via != "" {
		log.Infof("Reaching the server through node %s", c.via)
		go l.awaitDirect(ctx, config, end)
	}
	go l.awaitStale(ctx, end)
	session := newSession(ctx, c.route, info.Epoch, &l.clock, config)
	if l.hooks.Issue == nil { // a server's own node has no link to spare
		session.transport = &lean.Transport{Next: session.transport}
	}
	l.set(session, nil)
	defer l.set(nil, errLost) // before it ends, so that nobody is handed a dead session
	outage(l.hooks.OutageFile).end()
	up()
	err = tunnel.Serve(ctx, tunnel.Conn{Conn: c.Conn, Reader: c.reader}, l.hooks.Self)
	return health.Problemf("none is needed if it comes back; this node keeps trying", "%w: %w", errLost, err)
}

// restoredSince reports whether the cluster has gone back to a snapshot, which
// may be from before this node joined.
func (l *Link) restoredSince(revoked error) bool {
	var refusal *wire.Refusal
	return l.Token != nil && errors.As(revoked, &refusal) && refusal.Lineage != l.hooks.Lineage()
}

// race dials every known server and then the relays, each a moment after the
// one before, and keeps the first that proves to be our server.
func (l *Link) race(ctx context.Context) (*conversation, *tls.Config, error) {
	config, err := l.tlsConfig(l.Identity.TrustedCAs())
	if err != nil {
		return nil, nil, health.Problemf("restart Skerry with a token", "the node's identity in %s is damaged: %w", l.Identity, err)
	}
	routes := l.directRoutes()
	server := routes[0].server
	for _, relay := range l.hooks.Relays() {
		routes = append(routes, route{server: server, via: relay.Name, dial: func(ctx context.Context) (net.Conn, error) {
			supervise.Sleep(ctx, relayHandicap)
			return relay.Dial(ctx)
		}})
	}
	c, err := first(ctx, routes, config)
	if errors.Is(err, errWrongCA) && l.hooks.Issue != nil {
		// Its own server has been restored from another cluster's snapshot.
		err = errors.Join(err, l.Identity.Renew(ctx, l.Node, l.hooks.Issue))
	}
	if err != nil {
		return nil, nil, explain(server, err)
	}
	return c, config, nil
}

func (l *Link) directRoutes() (routes []route) {
	for _, server := range l.hooks.Servers() {
		routes = append(routes, direct(server))
	}
	return routes
}

func first(ctx context.Context, routes []route, config *tls.Config) (*conversation, error) {
	var attempts []func(context.Context) (*conversation, error)
	for _, r := range routes {
		attempts = append(attempts, func(ctx context.Context) (*conversation, error) { return r.greet(ctx, config) })
	}
	return supervise.Race(ctx, headStart, attempts)
}

// awaitDirect ends a relayed session once the direct path has worked twice
// running, so that a flapping path does not keep ending a good session.
func (l *Link) awaitDirect(ctx context.Context, config *tls.Config, end func()) {
	for good := 0; supervise.Sleep(ctx, retryDirect); {
		c, err := first(ctx, l.directRoutes(), config)
		if err != nil {
			good = 0
			continue
		}
		c.Close()
		if good++; good == 2 {
			log.Infof("The server is in direct reach again")
			end()
		}
	}
}

// set records a new session, or why there is none.
func (l *Link) set(session *Session, cause error) Status {
	l.mu.Lock()
	changed := l.status.Connected != (session != nil)
	l.session, l.status.Connected, l.status.Cause = session, session != nil, ""
	if session != nil {
		l.status.Server, l.status.Via = session.server, session.via
		close(l.up)
	} else {
		l.status.Via = ""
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
