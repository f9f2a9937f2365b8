// Package datastore stores the cluster's objects behind the etcd API.
package datastore

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/server"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"skerry/internal/atomicfile"
	"skerry/internal/datadir"
	"skerry/internal/health"
	"skerry/internal/localapi"
)

const (
	// With kine's default of synchronous=NORMAL, a power cut loses
	// acknowledged writes. Its VACUUM at each start rewrites the whole file.
	sqliteOptions = "_busy_timeout=30000&_journal_mode=WAL&_synchronous=FULL&_txlock=immediate" +
		"&_pragma=journal_size_limit(8388608)&_kine_disable_startup_vacuum"

	// The API server picks its features by the version that etcd reports.
	etcdVersion = "3.6.11"
	// etcd's default limit on a request, plus room for gRPC's framing.
	maxRequestBytes = 2 << 20
)

// SQLite is a datastore in one file.
type SQLite struct {
	// Dir holds the database, and Socket serves it.
	Dir, Socket string
}

// File is the database's path.
func (s SQLite) File() string { return filepath.Join(s.Dir, "state.db") }

// Endpoint is the address for etcd clients.
func (s SQLite) Endpoint() string { return "unix://" + s.Socket }

// Run serves until ctx ends.
func (s SQLite) Run(ctx context.Context, report func(error)) error {
	if err := atomicfile.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	// The control process of a killed Skerry may still be stopping.
	lock, err := datadir.AwaitLock(ctx, s.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()

	// The database closes only after the last request has ended.
	var wg sync.WaitGroup
	defer wg.Wait()
	open, closeDB := context.WithCancel(context.WithoutCancel(ctx))
	defer closeDB()
	backend, err := s.open(open, &wg)
	if err != nil {
		return health.Problemf("check that its disk is writable and has space; if the file is damaged, restore it from a backup",
			"cannot open %s: %w", s.File(), err)
	}

	listener, err := localapi.Listen(s.Socket)
	if err != nil {
		return err
	}
	api := grpc.NewServer(
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
		// The API server opens a connection per resource; idle ones should hold no buffers.
		grpc.ReadBufferSize(0),
	)
	server.New(&oneWriter{Backend: backend}, "unix", 5*time.Second, etcdVersion).Register(api)
	defer context.AfterFunc(ctx, api.Stop)()
	report(nil)
	return api.Serve(listener)
}

func (s SQLite) open(ctx context.Context, wg *sync.WaitGroup) (server.Backend, error) {
	file := url.URL{Path: s.File()}
	if err := readable(ctx, file.EscapedPath()); err != nil {
		return nil, err
	}
	_, backend, err := sqlite.New(ctx, wg, &drivers.Config{
		DataSourceName:       fmt.Sprintf("%s?%s", file.EscapedPath(), sqliteOptions),
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: 3},
		// With no interval of kine's own, the API server drives compaction.
		CompactTimeout:   time.Minute,
		CompactBatchSize: 1000,
		// Every write wakes the watchers. Polling is only a safety net.
		PollInterval:  10 * time.Second,
		PollBatchSize: 500,
	})
	if err != nil {
		return nil, err
	}
	if err := backend.Start(ctx); err != nil {
		return nil, err
	}
	return backend, atomicfile.SyncDir(s.Dir)
}

// readable fails at once where kine would try in silence for five minutes.
func readable(ctx context.Context, path string) error {
	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=busy_timeout(30000)")
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, "PRAGMA schema_version")
	return err
}
