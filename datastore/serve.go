package datastore

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"skerry/internal/localapi"
)

// serve listens on a socket, calls ready, and serves gRPC until ctx ends.
func serve(ctx context.Context, socket string, register func(*grpc.Server), ready func()) error {
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return err
	}
	listener, err := localapi.Listen(socket)
	if err != nil {
		return err
	}
	api := grpc.NewServer(
		grpc.MaxRecvMsgSize(2<<20), // as etcd
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
		grpc.ReadBufferSize(0), // most connections are idle, and should hold no buffers
	)
	register(api)
	defer context.AfterFunc(ctx, api.Stop)()
	ready()
	if err := api.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
