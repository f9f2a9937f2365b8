package containerd

import (
	"context"

	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"google.golang.org/grpc"

	"skerry/internal/localapi"
)

// registerGRPC adds the plugin that serves containerd's API. Upstream's own
// takes no interceptor, and a proxy in front of it would double every call.
func registerGRPC(socket string, intercept grpc.UnaryServerInterceptor) {
	unary := []grpc.UnaryServerInterceptor{
		func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			return next(carryNamespace(ctx), req)
		},
	}
	if intercept != nil {
		unary = append(unary, intercept)
	}
	server := grpc.NewServer(
		grpc.MaxRecvMsgSize(defaults.DefaultMaxRecvMsgSize),
		grpc.MaxSendMsgSize(defaults.DefaultMaxSendMsgSize),
		// Or gRPC would follow each call with a ping, to measure a link that is none.
		grpc.StaticStreamWindowSize(1<<20), grpc.StaticConnWindowSize(4<<20),
		grpc.ChainUnaryInterceptor(unary...),
		grpc.StreamInterceptor(func(service any, s grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return next(service, namespacedStream{s})
		}),
	)
	registry.Register(&plugin.Registration{
		Type:     plugins.ServerPlugin,
		ID:       "grpc",
		Requires: []plugin.Type{plugins.GRPCPlugin},
		InitFn: func(ic *plugin.InitContext) (any, error) {
			services, err := ic.GetByType(plugins.GRPCPlugin)
			if err != nil {
				return nil, err
			}
			for _, service := range services {
				if s, ok := service.(interface{ Register(*grpc.Server) error }); ok {
					if err := s.Register(server); err != nil {
						return nil, err
					}
				}
			}
			return grpcServer{server, socket}, nil
		},
	})
}

type grpcServer struct {
	server *grpc.Server
	socket string
}

func (s grpcServer) Start(context.Context) error {
	listener, err := localapi.Listen(s.socket)
	if err == nil {
		go func() { _ = s.server.Serve(listener) }()
	}
	return err
}

func (s grpcServer) Close() error {
	s.server.Stop()
	return nil
}

// carryNamespace passes a caller's namespace on to the shims that a call reaches.
func carryNamespace(ctx context.Context) context.Context {
	if name, ok := namespaces.Namespace(ctx); ok {
		return namespaces.WithNamespace(ctx, name)
	}
	return ctx
}

type namespacedStream struct{ grpc.ServerStream }

func (s namespacedStream) Context() context.Context { return carryNamespace(s.ServerStream.Context()) }
