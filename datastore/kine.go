package datastore

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/server"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"skerry/internal/localapi"
)

const (
	// The API server picks its features by the version that etcd reports.
	etcdVersion = "3.6.11"
	// etcd's default limit on a request, plus room for gRPC's framing.
	maxRequestBytes = 2 << 20
	idleConnections = 3
)

// kineConfig fills in what kine's own command line would.
func kineConfig(source string, poll time.Duration) *drivers.Config {
	return &drivers.Config{
		DataSourceName:       source,
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: idleConnections},
		// With no interval of kine's own, the API server drives compaction.
		CompactTimeout:   time.Minute,
		CompactBatchSize: 1000,
		PollInterval:     poll,
		PollBatchSize:    500,
	}
}

// serveKine puts the etcd API in front of the SQL database that open returns,
// calls ready, and serves until ctx ends.
func serveKine(ctx context.Context, socket string, open func(context.Context, *sync.WaitGroup) (server.Backend, error), ready func()) error {
	// The database closes only after the last request has ended.
	var wg sync.WaitGroup
	defer wg.Wait()
	inUse, closeDB := context.WithCancel(context.WithoutCancel(ctx))
	defer closeDB()
	opened := context.AfterFunc(ctx, closeDB)
	backend, err := open(inUse, &wg)
	if opened(); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return err
	}
	listener, err := localapi.Listen(socket)
	if err != nil {
		return err
	}
	api := grpc.NewServer(
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
		// The API server opens a connection per resource; idle ones should hold no buffers.
		grpc.ReadBufferSize(0),
	)
	server.New(exactCreate{backend}, "unix", 5*time.Second, etcdVersion).Register(api)
	defer context.AfterFunc(ctx, api.Stop)()
	ready()
	return api.Serve(listener)
}
