package datastore

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers/pgsql"
	"github.com/k3s-io/kine/pkg/server"
	kinetls "github.com/k3s-io/kine/pkg/tls"
	"github.com/sirupsen/logrus"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"skerry/internal/health"
	"skerry/internal/supervise"
)

const (
	// externalPoll bounds how late a watch sees what another server wrote.
	externalPoll = 500 * time.Millisecond
	// maxConnections leaves room for several servers within PostgreSQL's default of 100.
	maxConnections = 20
	probeEvery     = 2 * time.Second
)

// External is a PostgreSQL, MySQL or etcd that someone else runs.
type External struct {
	// Endpoint may hold a password, so it is never logged.
	Endpoint string
	TLS      TLS
	Socket   string
}

// Kind is postgres, mysql or etcd.
func (e External) Kind() string {
	switch scheme, _, _ := strings.Cut(e.Endpoint, "://"); scheme {
	case "postgres", "postgresql":
		return "postgres"
	case "mysql":
		return scheme
	}
	return "etcd"
}

// Access implements Store.
func (e External) Access() Access {
	if e.Kind() == "etcd" {
		return Access{Endpoints: strings.Split(e.Endpoint, ","), TLS: e.TLS}
	}
	return socketAccess(e.Socket)
}

// Run implements Store. It waits for a database that is down.
func (e External) Run(ctx context.Context, report func(error)) error {
	for {
		var err error
		if e.Kind() == "etcd" {
			err = e.probe(ctx, report)
		} else {
			err = e.serveSQL(ctx, report)
		}
		if ctx.Err() == nil {
			report(e.unusable(err))
		}
		if !supervise.Sleep(ctx, probeEvery) {
			return nil
		}
	}
}

func (e External) unusable(err error) error {
	return health.Problemf("check that it runs, and the address, password and TLS files in the datastore settings; Skerry keeps trying",
		"cannot use the external %s: %w", e.Kind(), err)
}

func (e External) serveSQL(ctx context.Context, report func(error)) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	err := serveKine(ctx, e.Socket, func(ctx context.Context, wg *sync.WaitGroup) (server.Backend, error) {
		_, source, _ := strings.Cut(e.Endpoint, "://")
		config := kineConfig(source)
		config.BackendTLSConfig = kinetls.Config{CAFile: e.TLS.CA, CertFile: e.TLS.Cert, KeyFile: e.TLS.Key}
		open := pgsql.New
		if e.Kind() == "mysql" {
			open = openMySQL
		}
		// kine would go on pinging, but not try again to make the database.
		defer hearPings(giveUp)()
		_, backend, err := open(ctx, wg, config)
		if err != nil {
			return nil, err
		}
		return backend, backend.Start(ctx)
	}, func() { go func() { _ = e.probe(ctx, report) }() }) // with no TLS files to read, it cannot fail
	return cmp.Or(context.Cause(ctx), err)
}

// probe reports whether the store answers, until ctx ends. One failure is a blip.
func (e External) probe(ctx context.Context, report func(error)) error {
	client, err := Connect(e.Access())
	if err != nil {
		return err
	}
	defer client.Close()
	kv := etcdserverpb.NewKVClient(client.etcd.ActiveConnection())
	for failures := 0; ; {
		limited, cancel := context.WithTimeout(ctx, 2*probeEvery)
		// Not waiting for a connection gives the reason why there is none.
		_, err := kv.Range(limited, &etcdserverpb.RangeRequest{Key: []byte("/registry/health")}, grpc.WaitForReady(false))
		cancel()
		if failures++; err == nil {
			failures = 0
			report(nil)
		} else if failures > 1 && ctx.Err() == nil {
			report(e.unusable(errors.New(status.Convert(err).Message())))
		}
		if !supervise.Sleep(ctx, probeEvery) {
			return ctx.Err()
		}
	}
}

// hearPings passes on why kine cannot connect, which it only logs, until the
// returned function is called.
func hearPings(failed func(error)) (stop func()) {
	hooks := logrus.LevelHooks{}
	hooks.Add(pingHook(failed))
	others := logrus.StandardLogger().ReplaceHooks(hooks)
	return func() { logrus.StandardLogger().ReplaceHooks(others) }
}

type pingHook func(error)

func (pingHook) Levels() []logrus.Level { return []logrus.Level{logrus.ErrorLevel} }

func (h pingHook) Fire(entry *logrus.Entry) error {
	if cause, ok := strings.CutPrefix(entry.Message, "Failed to ping database connection: "); ok {
		h(errors.New(strings.Join(strings.Fields(cause), " ")))
	}
	return nil
}
