package server

import (
	"context"
	"errors"
	"os"

	"skerry/datastore"
	"skerry/datastore/snapshot"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/paths"
	"skerry/internal/supervise"
	"skerry/server/internal/pki"
)

// Datastore describes a running server's datastore.
type Datastore struct {
	// Kind is sqlite, embedded-etcd, postgres, mysql or etcd.
	Kind    string             `json:"kind"`
	Servers []string           `json:"servers"`
	Members []datastore.Member `json:"members,omitempty"`
}

func (o Options) db() datastore.Dir { return datastore.Dir(o.DataDir.DB()) }

func (o Options) hasData() bool { return o.db().HasSQLite() || o.db().HasEtcd() }

func (o Options) external() bool { return o.Datastore.Endpoint != "" }

func (o Options) raft() bool {
	return !o.external() && (o.Datastore.ClusterInit || o.Join.Server != "" || o.db().HasEtcd())
}

// shared reports whether other servers can use the datastore too.
func (o Options) shared() bool { return o.external() || o.raft() }

func (o Options) newStore() datastore.Store {
	switch d := o.Datastore; {
	case o.external():
		return datastore.External{Endpoint: d.Endpoint, TLS: datastore.TLS{CA: d.CAFile, Cert: d.CertFile, Key: d.KeyFile}, Socket: paths.DatastoreSocket}
	case o.raft():
		return o.newEtcd()
	}
	return o.newSQLite()
}

func (o Options) newSQLite() datastore.SQLite {
	ring, _ := o.ringFile().Read()
	return datastore.NewSQLite(o.db(), paths.DatastoreSocket, ring != nil && ring.Edition != "")
}

// runStore waits for a person if the datastore is damaged. Starting again
// cannot help, and the node goes on running its pods from its cache.
func (c *control) runStore(ctx context.Context, report func(error)) error {
	err := c.migrate(ctx)
	if err == nil {
		err = c.db().CheckEtcd(ctx)
	}
	if err == nil {
		err = c.store.Run(ctx, report)
	}
	if !errors.Is(err, datastore.ErrDamaged) {
		return err
	}
	newest := "FILE"
	if all, _ := snapshot.Folder(c.Snapshots.Dir).List(ctx); len(all) > 0 {
		newest = all[len(all)-1].Location
	}
	fix := "stop Skerry, and run `skerry snapshot restore " + newest + "`"
	if c.db().HasEtcd() {
		fix = "if other servers have a quorum, move " + c.db().EtcdFolder() + " away and start this one with --server; otherwise " + fix
	}
	report(health.Problemf(fix, "%w", err))
	<-ctx.Done()
	return nil
}

func (o Options) newEtcd() *datastore.Etcd {
	e := &datastore.Etcd{
		Dir: o.db(), Socket: paths.DatastoreSocket, Name: o.Node.Name, Address: o.NodeIPs[0], Bind: o.Node.BindAddress, Args: o.Datastore.EtcdArgs,
		CA: pki.TrustedFile(pki.EtcdCA), Serving: o.tls().Pair(servingEtcd), Client: o.tls().Pair(clientEtcd),
	}
	if !e.Bind.IsUnspecified() {
		e.Address = e.Bind
	}
	if o.Join.Server != "" {
		e.Join = func(ctx context.Context) ([]string, error) {
			offer, err := o.fetchOffer(ctx)
			return offer.Etcd, err
		}
	}
	return e
}

// checkDatastore refuses settings under which the server would leave its data
// behind. Its agents would find their Nodes gone, and stop their pods.
func (o Options) checkDatastore(ctx context.Context) error {
	if err := o.db().Settle(ctx); err != nil {
		return err
	}
	_ = os.Remove(o.resetFlag())
	ring, _ := o.ringFile().Read()
	anew := "to start a new cluster, move " + o.DataDir.Server() + " away"
	var err error
	switch {
	case o.external() && o.hasData():
		err = health.Problemf("remove the setting; "+anew, "--datastore-endpoint is set, but this server has a datastore of its own in %s", o.db())
	case o.Join.Server != "" && !o.Datastore.ClusterInit && o.db().HasSQLite() && !o.db().HasEtcd():
		err = health.Problemf("remove --server; or, to give this cluster up and join the other, move "+o.DataDir.Server()+" away",
			"--server is set, but this server has a cluster of its own in %s", o.db())
	case !o.external() && o.Join.Server == "" && !o.hasData() && ring != nil && ring.Edition != "":
		err = health.Problemf("run `skerry snapshot restore FILE`, or give it the --server or --datastore-endpoint of its cluster; "+anew,
			"this server has belonged to a cluster, but %s holds no datastore", o.db())
	default:
		return nil
	}
	return supervise.BadSettings(err)
}

// migrate moves a SQLite datastore into etcd, if the settings ask for that.
func (o Options) migrate(ctx context.Context) error {
	if err := o.db().Settle(ctx); err != nil || !o.raft() || !o.db().HasSQLite() || o.db().HasEtcd() {
		return err
	}
	if err := o.newSQLite().Check(ctx); err != nil {
		return err
	}
	log.Infof("Migrating the datastore from SQLite to etcd")
	old, err := o.db().Rebuild(ctx, o.now(), func(all datastore.Records) datastore.Records { return all })
	if err != nil {
		return health.Problemf("free some disk space, or leave --cluster-init out to stay on SQLite", "cannot migrate the datastore: %w", err)
	}
	log.Infof("Migrated the datastore. The SQLite file is kept in %s", old)
	return nil
}
