package server

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"skerry/datastore"
	"skerry/internal/admin"
	"skerry/internal/health"
	"skerry/internal/localapi"
	"skerry/internal/paths"
	"skerry/internal/signing"
	"skerry/internal/supervise"
	"skerry/internal/version"
	"skerry/internal/wire"
	"skerry/netplugin"
	"skerry/server/internal/keyring"
	"skerry/server/internal/pki"
	"skerry/server/internal/servers"
	"skerry/server/internal/tokens"
)

const (
	// ownPrefix holds all of Skerry's own keys in the datastore.
	ownPrefix = "/skerry/"
	// lineageKey is wire.ClusterInfo.Lineage.
	lineageKey = ownPrefix + "lineage"
)

// openMembership reads the server's keys, and writes what follows from them.
func (c *control) openMembership() error {
	key, err := c.serverKey()
	if err != nil {
		return err
	}
	c.servers = &servers.Registry{Store: c.client, Alone: !c.shared(), Self: servers.Server{
		Name: c.Node.Name, Key: key.Public(), Addresses: c.addresses(), Kubernetes: version.Get().Kubernetes, Provider: c.encryptionProvider(),
	}}
	c.keys = &keyring.Keeper{Store: c.client, File: c.ringFile(), Key: key, Password: tokens.Password(c.Join.Token), Servers: c.servers.Keys}
	if err := c.keys.Load(); err != nil {
		return err
	}
	ring := c.keys.Ring()
	c.servers.Self.Settings, c.trust = servers.SharedSettings(c.Settings, ring), trustOf(ring)
	c.lineage.Store(new(string))
	c.authority, err = c.writeCredentials(ring)
	return err
}

// trustOf is what a control process takes from the ring only as it starts.
func trustOf(ring *keyring.Ring) string { return pki.TrustOf(ring).Digest + string(ring.GossipKey) }

// addresses lists where others may reach this server's API.
func (o Options) addresses() (list []string) {
	for _, ip := range slices.Concat([]netip.Addr{o.advertiseAddress()}, o.Node.ExternalIPs, o.NodeIPs) {
		port := o.Server.Port
		if ip == o.advertiseAddress() {
			port = cmp.Or(o.Server.AdvertisePort, port)
		}
		if address := netip.AddrPortFrom(ip, port).String(); !netplugin.IsFallback(ip) && !slices.Contains(list, address) {
			list = append(list, address)
		}
	}
	return list
}

func (c *control) otherAddresses() (list []string) {
	for _, s := range c.servers.Others() {
		list = append(list, s.Addresses...)
	}
	return list
}

func (c *control) clusterInfo() wire.ClusterInfo {
	ring := c.keys.Ring()
	return wire.ClusterInfo{
		Settings: c.Cluster, GossipKey: ring.GossipKey, Servers: slices.Concat(c.servers.Self.Addresses, c.otherAddresses()),
		Trust: c.authority.Trust().Digest, Lineage: *c.lineage.Load(), Epoch: c.epoch,
		Kubernetes: c.servers.Self.Kubernetes, TrustedKeys: trustedKeys(),
	}
}

// trustedKeys leaves a bad file for the commands that use keys to report.
func trustedKeys() (texts []string) {
	keys, _ := signing.InFolder(paths.TrustedKeys)
	for _, key := range keys {
		texts = append(texts, string(key.PEM()))
	}
	return texts
}

// membership keeps the server on the list of servers, and its keys the cluster's.
// The API server waits for it, or it might write with a key that others have dropped.
func (c *control) membership() supervise.Component {
	return supervise.Component{Name: "keys", After: []string{"datastore"}, Run: func(ctx context.Context, report func(error)) error {
		ctx, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		wake := supervise.NewTrigger()
		go c.client.Watch(ctx, ownPrefix, wake.Fire)
		lasting, up := health.WarnIfLasting(report), false
		_ = supervise.Reconcile(ctx, wake, 5*time.Minute, func(err error) {
			switch up = up || err == nil; {
			case errors.Is(err, supervise.ErrRestart), errors.Is(err, supervise.ErrBadSettings):
				stop(err)
			case err == nil:
				if differ := c.servers.Disagreement(); differ != nil {
					report(health.Warning(differ)) // at once, for nothing would look again
				} else {
					lasting(nil)
				}
			case up:
				lasting(err)
			default:
				report(err)
			}
		}, c.followCluster)
		return context.Cause(ctx)
	}}
}

func (c *control) followCluster(ctx context.Context) error {
	before := c.otherAddresses()
	// Once it is listed, no rotation goes on without this server. So it reads the keys again after.
	for announced := ""; ; {
		if err := c.keys.Sync(ctx); err != nil {
			return err
		}
		ring := c.keys.Ring()
		if trustOf(ring) != c.trust {
			return supervise.Restart(errors.New("the cluster's CAs changed"))
		}
		if ring.Edition == announced {
			break
		}
		announced = ring.Edition
		if err := c.servers.Announce(ctx, announced); err != nil {
			return err
		}
	}
	lineage, err := c.client.Get(ctx, lineageKey)
	if err != nil {
		return err
	}
	c.lineage.Store(new(string(lineage.Value)))
	if !slices.Equal(before, c.otherAddresses()) {
		c.tunnels.Close() // nodes learn of servers as they connect
	}
	for _, follower := range c.followers {
		follower.Fire()
	}
	return c.writeTokens()
}

func (c *control) writeTokens() error {
	c.tokensMu.Lock()
	defer c.tokensMu.Unlock()
	return c.tokenFiles().Write(c.keys.Ring(), c.Server.AgentToken)
}

// follower returns a trigger that fires when the keys or the servers change.
func (c *control) follower() supervise.Trigger {
	c.followers = append(c.followers, supervise.NewTrigger())
	return c.followers[len(c.followers)-1]
}

func (c *control) offer(ctx context.Context, name string) (servers.Offer, error) {
	if !c.shared() {
		return servers.Offer{}, wire.Refusef(wire.Incompatible, "restart it with --cluster-init, which migrates its data", "server %s keeps its data in SQLite, which no other can share", c.Node.Name)
	}
	if c.etcd == nil {
		return servers.Offer{}, wire.Refusef(wire.Incompatible, "give this server the same --datastore-endpoint", "server %s uses an external datastore", c.Node.Name)
	}
	offer, err := servers.ReadOffer(ctx, c.client, name)
	offer.Etcd = c.etcd.ClientURLs()
	return offer, err
}

// datastore runs the store, and tells setState whether it can be used.
func (c *control) datastore(setState func(down error)) supervise.Component {
	describe := localapi.Report(func(ctx context.Context) Datastore {
		about := Datastore{Kind: "sqlite", Servers: []string{}}
		for _, s := range c.servers.Known() {
			about.Servers = append(about.Servers, s.Name)
		}
		if external, ok := c.store.(datastore.External); ok {
			about.Kind = external.Kind()
		} else if c.etcd != nil {
			about.Kind, about.Members = "embedded-etcd", c.etcd.Members(ctx)
		}
		return about
	})
	return supervise.Component{
		Name: "datastore", Routes: func(mux *http.ServeMux) { mux.Handle("GET "+admin.DatastoreRoute, describe) },
		Run: func(ctx context.Context, report func(error)) error {
			return c.runStore(ctx, func(err error) {
				if health.IsWarning(err) {
					setState(nil)
				} else {
					setState(err)
				}
				report(err)
			})
		},
	}
}
