package cluster

import (
	"context"
	"fmt"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"skerry/tests/harness"
)

// standInRuntime notes that it was called, and lets Skerry's runc do the work.
const standInRuntime = `#!/bin/sh
echo "$*" >>"/run/${0##*/}.calls"
exec "$(find ` + dataDir + `/payload -name runc)" "$@"
`

func TestRuntimesAndDevices(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	programs := map[string]string{"crun": "crun", "nvidia": "nvidia-container-runtime"}
	for _, program := range programs {
		h.WriteFile(t, "/usr/local/bin/"+program, standInRuntime, 0o755)
	}
	for dir, device := range map[string]string{"/etc/cdi": "fixed", "/var/run/cdi": "generated"} {
		h.WriteFile(t, dir+"/sensor.yaml", fmt.Sprintf(
			`{cdiVersion: "0.6.0", kind: skerry.test/sensor, devices: [{name: %[1]s, containerEdits: {env: [%[1]s=attached]}}]}`, device), 0o644)
	}
	c := harness.StartCluster(t, h)

	for class, program := range programs {
		t.Run("RuntimeClass "+class, func(t *testing.T) {
			harness.Eventually(t, "the RuntimeClass", func() error {
				_, err := c.Client.NodeV1().RuntimeClasses().Get(t.Context(), class, metav1.GetOptions{})
				return err
			})
			pod := harness.Pod(class, "serve")
			pod.Spec.RuntimeClassName = &class
			id := c.RunPod(t, pod).Status.ContainerStatuses[0].ContainerID
			expectText(t, h.ReadFile(t, "/run/"+program+".calls"), id[len("containerd://"):])
		})
	}

	t.Run("CDI", func(t *testing.T) {
		serveSensorPlugin(t, h)
		pod := harness.Pod("sensing", "serve")
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"skerry.test/sensor": resource.MustParse("1")}
		c.RunPod(t, pod)
		expectInPod(t, c, "sensing", "attached", "env", "fixed")
		expectInPod(t, c, "sensing", "attached", "env", "generated")
	})
}

// sensorPlugin is a device plugin that, like NVIDIA's, answers with CDI names.
type sensorPlugin struct {
	deviceplugin.UnimplementedDevicePluginServer
}

func serveSensorPlugin(t *testing.T, h *harness.Host) {
	socket, err := net.Listen("unix", h.Path(deviceplugin.DevicePluginPath+"sensor.sock"))
	harness.Must(t, err)
	server := grpc.NewServer()
	deviceplugin.RegisterDevicePluginServer(server, sensorPlugin{})
	go func() { _ = server.Serve(socket) }()
	t.Cleanup(server.Stop)

	kubelet, err := grpc.NewClient("unix://"+h.Path(deviceplugin.KubeletSocket), grpc.WithTransportCredentials(insecure.NewCredentials()))
	harness.Must(t, err)
	defer func() { _ = kubelet.Close() }()
	_, err = deviceplugin.NewRegistrationClient(kubelet).Register(t.Context(),
		&deviceplugin.RegisterRequest{Version: deviceplugin.Version, Endpoint: "sensor.sock", ResourceName: "skerry.test/sensor"})
	harness.Must(t, err)
}

func (sensorPlugin) GetDevicePluginOptions(context.Context, *deviceplugin.Empty) (*deviceplugin.DevicePluginOptions, error) {
	return &deviceplugin.DevicePluginOptions{}, nil
}

func (sensorPlugin) ListAndWatch(_ *deviceplugin.Empty, stream deviceplugin.DevicePlugin_ListAndWatchServer) error {
	err := stream.Send(&deviceplugin.ListAndWatchResponse{Devices: []*deviceplugin.Device{{ID: "only", Health: deviceplugin.Healthy}}})
	<-stream.Context().Done()
	return err
}

func (sensorPlugin) Allocate(context.Context, *deviceplugin.AllocateRequest) (*deviceplugin.AllocateResponse, error) {
	return &deviceplugin.AllocateResponse{ContainerResponses: []*deviceplugin.ContainerAllocateResponse{{
		CdiDevices: []*deviceplugin.CDIDevice{{Name: "skerry.test/sensor=fixed"}, {Name: "skerry.test/sensor=generated"}},
	}}}, nil
}
