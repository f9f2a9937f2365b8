package datastore

import (
	"context"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	"github.com/k3s-io/kine/pkg/drivers/generic"
	"github.com/k3s-io/kine/pkg/server"

	"skerry/datastore/internal/lite"
)

// kineConfig fills in what kine's own command line would.
func kineConfig(source string) *drivers.Config {
	return &drivers.Config{
		DataSourceName:       source,
		ConnectionPoolConfig: generic.ConnectionPoolConfig{MaxIdle: maxConnections, MaxOpen: maxConnections, MaxIdleTime: time.Minute},
		// With no interval of kine's own, the API server drives compaction.
		CompactTimeout:   time.Minute,
		CompactBatchSize: 1000,
		PollInterval:     externalPoll,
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
	return serve(ctx, socket, server.New(exactCreate{backend}, "unix", 5*time.Second, lite.EtcdVersion).Register, ready)
}
