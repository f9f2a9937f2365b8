package datastore

import (
	"context"
	"crypto/rand"
	"flag"
	"io"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"

	"skerry/internal/certs"
	"skerry/internal/health"
	"skerry/internal/log"
	"skerry/internal/supervise"
	"skerry/internal/wire"
)

// EtcdName is in every member's certificate. Members check for it rather than
// for an address, which may change.
const EtcdName = "etcd.skerry.internal"

const (
	// leaderlessFor is how long an election may take before the store counts as unusable.
	leaderlessFor = 6 * time.Second
	// stalledFor is how long a member may serve nothing before others are preferred.
	stalledFor = 10 * time.Second
)

// Etcd is this server's member of an embedded etcd.
type Etcd struct {
	Dir    Dir
	Socket string
	Name   string
	// Address is where other members reach this one, and Bind where it listens.
	Address, Bind netip.Addr
	// CA is the file of the CAs that members trust.
	CA              string
	Serving, Client certs.Pair
	// Args are the user's flags, as key=value.
	Args []string
	// Join, if set, returns the client URLs of the cluster that a member with no data joins.
	Join func(context.Context) ([]string, error)

	running atomic.Pointer[etcdserver.EtcdServer]
}

// Access implements Store.
func (e *Etcd) Access() Access { return socketAccess(e.Socket) }

func https(ip netip.Addr, port uint16) url.URL {
	return url.URL{Scheme: "https", Host: netip.AddrPortFrom(ip, port).String()}
}

func (e *Etcd) peerURL() string { return new(https(e.Address, wire.EtcdPeerPort)).String() }

func (e *Etcd) tls() transport.TLSInfo {
	return transport.TLSInfo{
		CertFile: e.Serving.Cert(), KeyFile: e.Serving.Key(), ClientCertFile: e.Client.Cert(), ClientKeyFile: e.Client.Key(),
		TrustedCAFile: e.CA, ClientCertAuth: true, ServerName: EtcdName, SkipClientSANVerify: true,
	}
}

// privateConfig serves dir's data on a socket, and to no peer.
func privateConfig(dir Dir, socket string, args []string) (*embed.Config, error) {
	c := embed.NewConfig()
	flags := flag.NewFlagSet("etcd", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	c.AddFlags(flags)
	// A lost leader is replaced within two timeouts. Shorter ones would let a slow disk unseat it.
	c.TickMs, c.ElectionMs = 250, 1500
	c.MaxLearners = 8
	c.EnableGRPCGateway = false
	c.WatchProgressNotifyInterval = 5 * time.Second
	for _, arg := range args {
		if err := flags.Parse([]string{"--" + arg}); err != nil {
			return nil, supervise.BadSettings(health.Problemf("correct --etcd-arg", "%w", err))
		}
	}
	c.Dir, c.ZapLoggerBuilder = dir.EtcdFolder(), embed.NewZapLoggerBuilder(etcdLogger())
	c.ListenPeerUrls, c.ListenClientUrls = nil, []url.URL{{Scheme: "unix", Path: socket}}
	return c, os.MkdirAll(filepath.Dir(socket), 0o700)
}

func (e *Etcd) config() (*embed.Config, error) {
	c, err := privateConfig(e.Dir, e.Socket, e.Args)
	if err != nil {
		return nil, err
	}
	c.Name, c.ClientTLSInfo, c.PeerTLSInfo = e.Name, e.tls(), e.tls()
	c.ListenPeerUrls, c.AdvertisePeerUrls = []url.URL{https(e.Bind, wire.EtcdPeerPort)}, []url.URL{https(e.Address, wire.EtcdPeerPort)}
	c.ListenClientUrls, c.AdvertiseClientUrls = append(c.ListenClientUrls, https(e.Bind, wire.EtcdClientPort)), []url.URL{https(e.Address, wire.EtcdClientPort)}
	c.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.ChainUnaryInterceptor(e.refuseWhenStopped, e.guardDisk)}
	c.InitialCluster, c.InitialClusterToken = c.InitialClusterFromName(e.Name), rand.Text()
	if err := c.Validate(); err != nil {
		return nil, supervise.BadSettings(health.Problemf("correct --etcd-arg", "%w", err))
	}
	return c, nil
}

// etcdLogger shows only last words, unless Skerry is debugging.
func etcdLogger() *zap.Logger {
	level, prefix := zapcore.PanicLevel, supervise.ErrorPrefix+"etcd:"
	if log.Debugging() {
		level, prefix = zapcore.InfoLevel, "etcd"
	}
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{NameKey: "name", MessageKey: "message", ConsoleSeparator: " "})
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level)).Named(prefix)
}

// Run implements Store.
func (e *Etcd) Run(ctx context.Context, report func(error)) error {
	lock, err := e.Dir.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	config, err := e.config()
	if err != nil {
		return err
	}
	e.Dir.reclaimEtcd()
	if err := e.awaitDisk(ctx, report); err != nil {
		return err
	}
	start := embed.StartEtcd
	if !e.Dir.HasEtcd() {
		if e.Join == nil {
			start = func(config *embed.Config) (*embed.Etcd, error) { return e.found(ctx, config) }
		} else if err := e.join(ctx, config, report); err != nil {
			return err
		}
	}
	member, err := start(config)
	if err != nil {
		return health.Problemf("check its disk and ports; if its data is damaged, join again or restore a snapshot", "cannot start etcd in %s: %w", config.Dir, err)
	}
	defer stopEtcd(member)
	e.running.Store(member.Server)
	return e.watchOver(ctx, member.Server, report)
}

// reclaimEtcd removes the copies of the database that etcd was defragmenting or receiving when the power failed.
func (d Dir) reclaimEtcd() {
	folder := filepath.Dir(d.etcdFile())
	files, _ := os.ReadDir(folder) // a new member has none
	for _, file := range files {
		if strings.HasPrefix(strings.TrimPrefix(file.Name(), "db."), "tmp") {
			_ = os.Remove(filepath.Join(folder, file.Name()))
		}
	}
}

// stopEtcd stops the member first, or Close would wait for one that has no quorum.
func stopEtcd(member *embed.Etcd) {
	member.Server.Stop()
	member.Close()
}

// refuseWhenStopped covers the moment in which a stopped member still listens:
// a request then panics on its closed database.
func (e *Etcd) refuseWhenStopped(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
	defer func() {
		if server := e.running.Load(); server != nil && supervise.Closed(server.StoppingNotify()) && recover() != nil {
			err = rpctypes.ErrGRPCStopped
		}
	}()
	return next(ctx, request)
}

// ownMember is nil before a new member has heard of itself, and once it is removed.
func ownMember(server *etcdserver.EtcdServer) *membership.Member {
	return server.Cluster().Member(server.MemberID())
}

// watchOver reports on the member until it stops or ctx ends.
func (e *Etcd) watchOver(ctx context.Context, server *etcdserver.EtcdServer, report func(error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var trouble atomic.Pointer[error]
	trouble.Store(new(error))
	go e.keepUp(ctx, server, func(err error) { trouble.Store(&err) })
	var lastRead atomic.Pointer[time.Time]
	lastRead.Store(new(time.Now()))
	go keepReading(ctx, server, func() { lastRead.Store(new(time.Now())) })

	lastLed := time.Now()
	for pause := 20 * time.Millisecond; supervise.Sleep(ctx, pause); {
		self, led := ownMember(server), server.Leader() != 0
		if led {
			lastLed = time.Now()
		}
		switch {
		case supervise.Closed(server.StopNotify()):
			// That is the one reason for which it stops by itself.
			return supervise.BadSettings(health.Problemf("run `skerry killall` to stop its pods; to join again, move "+e.Dir.EtcdFolder()+" away and start with --server",
				"this server was removed from its cluster"))
		case time.Since(lastLed) > leaderlessFor:
			pause = 200 * time.Millisecond
			report(health.Problemf("bring back the other servers, and open TCP 2380 between them. If they are gone for good, run `skerry server --cluster-reset`; if another was reset, move "+e.Dir.EtcdFolder()+" away and join it",
				"etcd has no quorum, so this server refuses writes"))
			fallthrough
		case !led, self == nil, !supervise.Closed(server.ReadyNotify()):
			lastRead.Store(new(time.Now())) // no read can be expected of it
		case self.IsLearner:
			pause = 200 * time.Millisecond
			report(errCatchingUp)
			// This is refused until it has.
			_, _ = server.PromoteMember(ctx, uint64(self.ID))
		case time.Since(*lastRead.Load()) > stalledFor && len(e.ClientURLs()) > 1:
			report(health.Problemf("check this server's disk and load; it resumes by itself", "etcd has stalled, so this server refuses writes"))
		default:
			pause = 500 * time.Millisecond
			report(health.Warning(*trouble.Load()))
		}
	}
	return nil
}

// keepReading tells of each read that the member has served with the quorum's
// consent. One that is stuck on its disk serves none, yet still names a leader.
func keepReading(ctx context.Context, server *etcdserver.EtcdServer, served func()) {
	for supervise.Sleep(ctx, time.Second) {
		if !supervise.Closed(server.ReadyNotify()) {
			continue
		}
		if _, err := server.Range(ctx, &etcdserverpb.RangeRequest{Key: []byte("health")}); err == nil {
			served()
		}
	}
}
