package cri

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skerry/internal/supervise"
)

// preStop runs the hook that the kubelet recorded on a container. As with the
// kubelet, a failed hook does not hold up the stop.
func preStop(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, pod *Sandbox, c *runtimeapi.Container) {
	var hook corev1.LifecycleHandler
	if json.Unmarshal([]byte(c.Annotations["io.kubernetes.container.preStopHandler"]), &hook) != nil {
		return
	}
	switch {
	case hook.Exec != nil:
		_, _ = runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: c.Id, Cmd: hook.Exec.Command})
	case hook.Sleep != nil:
		supervise.Sleep(ctx, time.Duration(hook.Sleep.Seconds)*time.Second)
	case hook.HTTPGet != nil:
		var ports []corev1.ContainerPort
		_ = json.Unmarshal([]byte(c.Annotations["io.kubernetes.container.ports"]), &ports)
		httpHook(ctx, hook.HTTPGet, cmp.Or(pod.GetNetwork().GetIp(), "127.0.0.1"), ports)
	}
}

func httpHook(ctx context.Context, get *corev1.HTTPGetAction, podIP string, ports []corev1.ContainerPort) {
	port := get.Port.String()
	for _, p := range ports {
		if p.Name == port {
			port = strconv.Itoa(int(p.ContainerPort))
		}
	}
	url := fmt.Sprintf("%s://%s/%s", strings.ToLower(string(get.Scheme)), net.JoinHostPort(cmp.Or(get.Host, podIP), port), strings.TrimPrefix(get.Path, "/"))
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return
	}
	for _, header := range get.HTTPHeaders {
		req.Header.Add(header.Name, header.Value)
	}
	// Kubernetes defines hooks as not checking the pod's certificate.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	if resp, err := transport.RoundTrip(req); err == nil {
		resp.Body.Close()
	}
}
