package cluster

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"skerry/tests/harness"
)

const (
	csiDriverName = "files.test"
	csiSocket     = "/var/lib/kubelet/plugins_registry/files.sock"
)

// csiDriver gives each volume one file, which holds the volume's id.
type csiDriver struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	host *harness.Host
}

func serveCSIDriver(t *testing.T, h *harness.Host) {
	listener, err := net.Listen("unix", h.Path(csiSocket))
	harness.Must(t, err)
	server, driver := grpc.NewServer(), &csiDriver{host: h}
	csi.RegisterNodeServer(server, driver)
	registration.RegisterRegistrationServer(server, driver)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func (*csiDriver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: csiDriverName, Endpoint: csiSocket, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*csiDriver) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (d *csiDriver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: d.host.Name}, nil
}

func (*csiDriver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (d *csiDriver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	dir := d.host.Path(r.TargetPath)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, os.WriteFile(filepath.Join(dir, "id"), []byte(r.VolumeId), 0o644)
}

func (d *csiDriver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, os.RemoveAll(d.host.Path(r.TargetPath))
}
