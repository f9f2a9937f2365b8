// Package datastore stores the cluster's objects behind the etcd API: in
// SQLite, in embedded etcd, or in a database that someone else runs.
package datastore

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"skerry/datastore/internal/lite"
)

// Store is a datastore that a server runs or reaches.
type Store interface {
	// Run serves until ctx ends, and reports whether the store can be used.
	Run(ctx context.Context, report func(error)) error
	// Access says how clients reach it.
	Access() Access
}

// Access is what an etcd client needs.
type Access struct {
	Endpoints []string
	TLS
	// local is set for a store that this process can call directly.
	local *lite.Store
}

// TLS names the files of a client's credentials. Any may be empty.
type TLS struct{ CA, Cert, Key string }

func socketAccess(socket string) Access { return Access{Endpoints: []string{"unix://" + socket}} }

// Dir is the folder of a server's own datastore.
type Dir string

const (
	sqliteFile = "state.db"
	etcdFolder = "etcd"
)

func (d Dir) join(elem ...string) string {
	return filepath.Join(append([]string{string(d)}, elem...)...)
}

// SQLiteFile is the path of the SQLite database.
func (d Dir) SQLiteFile() string { return d.join(sqliteFile) }

// EtcdFolder is the path of embedded etcd's data.
func (d Dir) EtcdFolder() string { return d.join(etcdFolder) }

// HasSQLite reports whether the folder holds a SQLite database.
func (d Dir) HasSQLite() bool { return exists(d.SQLiteFile()) }

// HasEtcd reports whether the folder holds a member's data. One that has no log,
// or is still joining, has none: it has never voted, and can begin again.
func (d Dir) HasEtcd() bool {
	return exists(d.join(etcdFolder, "member", "wal")) && !exists(d.joiningFlag())
}

func (d Dir) etcdFile() string { return d.join(etcdFolder, "member", "snap", "db") }

func (d Dir) joiningFlag() string { return d.join(etcdFolder, "joining") }

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// Visit runs a store for as long as use takes. report hears why it has to wait.
func Visit(ctx context.Context, store Store, report func(error), use func(*Client) error) error {
	running, stop := context.WithCancel(ctx)
	up, ended := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		ended <- store.Run(running, func(err error) {
			if err != nil {
				report(err)
				return
			}
			select {
			case up <- struct{}{}:
			default:
			}
		})
	}()
	defer stop()
	select {
	case err := <-ended:
		return errors.Join(err, ctx.Err())
	case <-up:
	}
	client, err := Connect(store.Access())
	if err == nil {
		err = use(client)
		client.Close()
	}
	stop()
	<-ended //nolint:errcheck // it was told to stop
	return err
}
