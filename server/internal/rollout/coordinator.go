// Package rollout gives machines their turns in a cluster's upgrade. Every
// server does so from one record, which it changes by compare-and-swap.
package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	corelisters "k8s.io/client-go/listers/core/v1"

	"skerry/airgap/upgrade"
	"skerry/datastore"
	"skerry/internal/depot"
	"skerry/internal/health"
	"skerry/internal/supervise"
	"skerry/server/internal/servers"
)

const (
	key           = "/skerry/rollout"
	recordVersion = 1
)

// Coordinator is one server's side of a rollout.
type Coordinator struct {
	Store   *datastore.Client
	Servers *servers.Registry
	Nodes   corelisters.NodeLister
	Depot   depot.Depot
	// Copy fetches what other servers' depots have.
	Copy func(context.Context) error
	// Web reaches the other servers.
	Web *http.Client
	// Wake must fire when the record may have changed.
	Wake supervise.Trigger

	mu       sync.Mutex // guards the rest, and is held across a change of the record
	current  upgrade.Rollout
	revision int64
	// changed is closed when current is outdated. It is nil while the Coordinator does not run.
	changed chan struct{}
}

type record struct {
	Version int `json:"version"`
	upgrade.Rollout
}

var errStopping = errors.New("the server is starting or stopping")

// Run follows the record until ctx ends.
func (c *Coordinator) Run(ctx context.Context, report func(error)) error {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.announce(nil)
	}()
	return supervise.Reconcile(ctx, c.Wake, time.Hour, health.WarnIfLasting(report), func(ctx context.Context) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		// Even with the record as it was, the servers may have changed.
		defer c.announce(make(chan struct{}))
		return c.load(ctx)
	})
}

func (c *Coordinator) announce(next chan struct{}) {
	if c.changed != nil {
		close(c.changed)
	}
	c.changed = next
}

func (c *Coordinator) load(ctx context.Context) error {
	entry, err := c.Store.Get(ctx, key)
	if err != nil {
		return err
	}
	var r record
	if json.Unmarshal(entry.Value, &r) != nil || r.Machines == nil { // a new rollout replaces a damaged one
		r.Rollout = upgrade.Rollout{}
	}
	if r.Version > recordVersion {
		c.current = upgrade.Rollout{}
		return health.Problemf("upgrade this server", "the record of the cluster's upgrade is of a newer format")
	}
	c.current, c.revision = r.Rollout, entry.Revision
	return nil
}

// update stores what change makes of the record, and asks it again if another
// server was quicker. It returns a channel that closes at the next change.
func (c *Coordinator) update(ctx context.Context, change func(upgrade.Rollout) (upgrade.Rollout, bool)) (<-chan struct{}, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.changed != nil {
		next, changed := change(c.current)
		if !changed {
			return c.changed, nil
		}
		text, _ := json.Marshal(record{recordVersion, next}) // strings and numbers cannot fail
		err := c.Store.Put(ctx, datastore.Entry{Key: key, Value: text, Revision: c.revision})
		if err != nil && !errors.Is(err, datastore.ErrConflict) {
			return nil, err
		}
		if loadErr := c.load(ctx); err == nil || loadErr != nil {
			return c.changed, loadErr
		}
	}
	return nil, errStopping
}

func (c *Coordinator) serverNames() []string {
	names := []string{c.Servers.Self.Name}
	for _, s := range c.Servers.Others() {
		names = append(names, s.Name)
	}
	return names
}

// othersReady must hold before a server restarts, or that could cost the quorum.
func (c *Coordinator) othersReady(ctx context.Context) error {
	for _, s := range c.Servers.Others() {
		if !slices.ContainsFunc(s.Addresses, func(address string) bool {
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			return health.Probe(c.Web, "https://"+address+"/readyz")(ctx) == nil
		}) {
			return health.Problemf("bring it back, or remove it from the cluster", "server %s is not ready, and upgrading another could cost the quorum", s.Name)
		}
	}
	return nil
}

// awaitTurn returns an order once this server holds its binary.
func (c *Coordinator) awaitTurn(ctx context.Context, name string, report upgrade.Report) (upgrade.Order, error) {
	for {
		var order *upgrade.Order
		var waiting bool
		changed, err := c.update(ctx, func(r upgrade.Rollout) (next upgrade.Rollout, changed bool) {
			next, changed, order = r.Decide(name, report, c.serverNames(), time.Now())
			if order != nil && changed && name == c.Servers.Self.Name && c.othersReady(ctx) != nil {
				next, changed, order = r, false, nil
			}
			waiting = next.ID != "" && next.Stopped == "" && !slices.Contains([]upgrade.Step{upgrade.Done, upgrade.Skipped}, next.Machines[name].Step)
			return next, changed
		})
		if err != nil {
			return upgrade.Order{}, err
		}
		if order != nil && !c.Depot.Has(order.Binary.Digest) {
			_ = c.Copy(ctx) // a binary that stays away fails the machine's turn
		}
		if order != nil {
			return *order, nil
		}
		// With the record as it is, a turn may run out or a server come up.
		var again <-chan time.Time
		if waiting {
			again = time.After(5 * time.Second)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
			return upgrade.Order{}, ctx.Err()
		}
	}
}
