package lite

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// EtcdVersion is what the store claims to be. The API server picks its features by it.
const EtcdVersion = "3.6.11"

var errUnsupported = status.Error(codes.Unimplemented, "the SQLite datastore serves only the requests that Kubernetes makes")

// Client returns a client that calls the store directly. It can read, write by
// transaction, watch, compact, grant leases and ask for the status.
func (s *Store) Client() *clientv3.Client {
	c := clientv3.NewCtxClient(context.Background())
	closed, closeWatches := context.WithCancel(context.Background())
	c.KV, c.Watcher = clientv3.NewKVFromKVClient(direct{store: s}, c), &watcher{s, closed, closeWatches}
	c.Lease, c.Maintenance = clientv3.NewLeaseFromLeaseClient(direct{store: s}, c, 0), clientv3.NewMaintenanceFromMaintenanceClient(direct{store: s}, c)
	return c
}

// Register serves the same by gRPC, except for watches. A few parts of the API
// server insist on a connection of their own, and none of them watches.
func (s *Store) Register(server *grpc.Server) {
	api := remote{Store: s}
	pb.RegisterKVServer(server, api)
	pb.RegisterLeaseServer(server, api)
	pb.RegisterMaintenanceServer(server, api)
}

// LeaseGrant keeps no record: a lease's ID is the seconds that a key lives after its last write.
func (s *Store) LeaseGrant(_ context.Context, r *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return &pb.LeaseGrantResponse{Header: header(0), ID: r.TTL, TTL: r.TTL}, nil
}

// Status tells the version and the size of the file.
func (s *Store) Status(ctx context.Context, _ *pb.StatusRequest) (*pb.StatusResponse, error) {
	if err := s.await(ctx); err != nil {
		return nil, err
	}
	size, err := s.file.size()
	return &pb.StatusResponse{Header: header(0), Version: EtcdVersion, DbSize: size}, err
}

// remote has the store's methods, and from one level deeper a refusal for each that it lacks.
type remote struct {
	*Store
	refusals
}

type refusals struct {
	pb.UnimplementedKVServer
	pb.UnimplementedLeaseServer
	pb.UnimplementedMaintenanceServer
}

type direct struct {
	store *Store
	pb.LeaseClient
	pb.MaintenanceClient
}

func (d direct) Range(ctx context.Context, r *pb.RangeRequest, _ ...grpc.CallOption) (*pb.RangeResponse, error) {
	return d.store.Range(ctx, r)
}

func (d direct) Txn(ctx context.Context, r *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	return d.store.Txn(ctx, r)
}

func (d direct) Compact(ctx context.Context, r *pb.CompactionRequest, _ ...grpc.CallOption) (*pb.CompactionResponse, error) {
	return d.store.Compact(ctx, r)
}

func (d direct) LeaseGrant(ctx context.Context, r *pb.LeaseGrantRequest, _ ...grpc.CallOption) (*pb.LeaseGrantResponse, error) {
	return d.store.LeaseGrant(ctx, r)
}

func (d direct) Status(ctx context.Context, r *pb.StatusRequest, _ ...grpc.CallOption) (*pb.StatusResponse, error) {
	return d.store.Status(ctx, r)
}

// RangeStream is refused, so the API server asks for pages.
func (direct) RangeStream(context.Context, *pb.RangeRequest, ...grpc.CallOption) (grpc.ServerStreamingClient[pb.RangeStreamResponse], error) {
	return nil, errUnsupported
}

func (direct) Put(context.Context, *pb.PutRequest, ...grpc.CallOption) (*pb.PutResponse, error) {
	return nil, errUnsupported
}

func (direct) DeleteRange(context.Context, *pb.DeleteRangeRequest, ...grpc.CallOption) (*pb.DeleteRangeResponse, error) {
	return nil, errUnsupported
}
