package main

import (
	"context"
	"log"
	"net"
	"path"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	mock "k8s.io/kubernetes/test/e2e/storage/drivers/csi-test/mock/service"
)

const (
	csiName   = "mock.tools.test"
	csiSocket = "/var/lib/kubelet/plugins_registry/mock.sock"
)

// runCSIDriver serves upstream's mock driver, and logs each call that succeeds.
func runCSIDriver([]string) error {
	listener, err := net.Listen("unix", csiSocket)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		reply, err := handle(ctx, request)
		if err == nil {
			log.Print(path.Base(info.FullMethod))
		}
		return reply, err
	}))
	driver := mock.New(mock.Config{DriverName: csiName, EnableTopology: true})
	csi.RegisterIdentityServer(server, driver)
	csi.RegisterControllerServer(server, driver)
	csi.RegisterNodeServer(server, driver)
	registration.RegisterRegistrationServer(server, registrar{})
	return server.Serve(listener)
}

// registrar does the job of the node-driver-registrar sidecar.
type registrar struct {
	registration.UnimplementedRegistrationServer
}

func (registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: csiName, SupportedVersions: []string{"1.0.0"}}, nil
}

func (registrar) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}
