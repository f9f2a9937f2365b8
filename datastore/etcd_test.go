package datastore

import (
	"errors"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

func TestAStoppedMemberRefusesRequests(t *testing.T) {
	var e Etcd
	socket := filepath.Join(t.TempDir(), "socket")
	config, err := privateConfig(Dir(t.TempDir()), socket, nil)
	if err != nil {
		t.Fatal(err)
	}
	config.GRPCAdditionalServerOptions = []grpc.ServerOption{grpc.ChainUnaryInterceptor(e.refuseWhenStopped)}
	member, err := embed.StartEtcd(config)
	if err != nil {
		t.Fatal(err)
	}
	defer member.Close()
	e.running.Store(member.Server)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"unix://" + socket}, Logger: zap.NewNop(), MaxUnaryRetries: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if _, err := client.Status(t.Context(), "unix://"+socket); err != nil {
		t.Fatal(err)
	}
	member.Server.Stop()
	if _, err := client.Status(t.Context(), "unix://"+socket); !errors.Is(err, rpctypes.ErrStopped) {
		t.Errorf("got %v, want %v", err, rpctypes.ErrStopped)
	}
}
