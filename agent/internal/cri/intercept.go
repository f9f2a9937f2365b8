// Package cri is Skerry's side of the container runtime: its config, the CRI
// calls that Skerry changes, and stopping pods without a kubelet.
package cri

import (
	"context"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Pods with the same value of this annotation share a shim.
const shimGroupAnnotation = "io.containerd.runc.v2.group"

// Interceptor changes a few of the kubelet's calls.
type Interceptor struct {
	// ShimGroup names the shim that pods share. Empty gives each its own.
	ShimGroup string
	// PauseProfile, if set, is the file that WritePauseProfile wrote.
	PauseProfile string
	// Pull replaces containerd's pull, which cannot rewrite names for a mirror.
	Pull func(context.Context, *runtimeapi.PullImageRequest) (imageID string, err error)
	// Refresh brings a new pod's images up to date, before its sandbox is made.
	Refresh func(ctx context.Context, pod string) error
	// Commit puts on disk what the node knows, before a container starts or
	// stops because of it. So a power cut never undoes either.
	Commit func()
	// Admit, if set, must agree before a container starts in a pod with addresses of its own.
	Admit   func(ctx context.Context, pod string, ips []netip.Addr) error
	Runtime runtimeapi.RuntimeServiceClient
	Times   *Times
}

// Intercept is a grpc.UnaryServerInterceptor.
func (i Interceptor) Intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	switch r := request.(type) {
	case *runtimeapi.ListContainersRequest, *runtimeapi.ContainerStatusRequest, *runtimeapi.RemoveContainerRequest:
		answer, err := next(ctx, request)
		if err == nil {
			i.Times.correct(request, answer, time.Now())
		}
		return answer, err
	case *runtimeapi.PullImageRequest:
		id, err := i.Pull(ctx, r)
		return &runtimeapi.PullImageResponse{ImageRef: id}, err
	case *runtimeapi.StartContainerRequest, *runtimeapi.StopContainerRequest:
		i.Commit()
	case *runtimeapi.CreateContainerRequest:
		if err := i.admit(ctx, r); err != nil {
			return nil, err
		}
	case *runtimeapi.RunPodSandboxRequest:
		// A pod that has run here, as before a reboot, must not wait for the network.
		if pod := r.GetConfig().GetMetadata(); pod.GetAttempt() == 0 {
			if err := i.Refresh(ctx, pod.GetUid()); err != nil {
				return nil, err
			}
		}
		if config := r.GetConfig(); config != nil {
			narrowSeccomp(config, i.PauseProfile)
			// A pod may not pick its own group.
			delete(config.Annotations, shimGroupAnnotation)
			if i.ShimGroup != "" {
				if config.Annotations == nil {
					config.Annotations = map[string]string{}
				}
				config.Annotations[shimGroupAnnotation] = i.ShimGroup + r.RuntimeHandler
			}
		}
	}
	return next(ctx, request)
}

func (i Interceptor) admit(ctx context.Context, r *runtimeapi.CreateContainerRequest) error {
	if i.Admit == nil || r.GetSandboxConfig().GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork() == runtimeapi.NamespaceMode_NODE {
		return nil
	}
	sandbox, err := i.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: r.PodSandboxId})
	if err != nil {
		return err
	}
	network := sandbox.GetStatus().GetNetwork()
	var ips []netip.Addr
	for _, address := range append([]*runtimeapi.PodIP{{Ip: network.GetIp()}}, network.GetAdditionalIps()...) {
		if ip, err := netip.ParseAddr(address.Ip); err == nil {
			ips = append(ips, ip)
		}
	}
	return i.Admit(ctx, r.GetSandboxConfig().GetMetadata().GetUid(), ips)
}
