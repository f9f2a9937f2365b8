package cluster

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skerry/tests/harness"
)

// checkCloud joins a node that waits for its cloud, whose controller is a pod on that same node.
func (s toolSite) checkCloud(t *testing.T) {
	const flag = "--kubelet-arg=cloud-provider=external"
	s.serveImages(t, "extensions")
	h := s.LAN.NewHost(t, "rented")
	s.registry.Serve(t, h)
	agent := s.AddAgent(t, h, flag)

	pod := harness.Pod("web", "serve")
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: h.Name}
	s.CreatePod(t, pod)
	s.await(t, "pod/web", "{.status.conditions[0].reason}", corev1.PodReasonUnschedulable)
	s.await(t, "node/rented", "{.spec.taints[*].key}", "node.cloudprovider.kubernetes.io/uninitialized")

	s.deploy(t, "cloud.yaml", "$ADDRESS", h.IP)
	s.await(t, "node/rented", `{.spec.providerID} {.metadata.labels.topology\.kubernetes\.io/zone}`, "fake://rented north-1")
	s.await(t, "node/rented", "{.status.addresses[*].type}", "ExternalIP Hostname")
	s.WaitForPod(t, "web", "to be ready", harness.IsReady)

	// The node now starts with the cloud's addresses, of which none is internal.
	agent.Process.Stop(t)
	s.AddAgent(t, h, flag)
	url := "http://" + expose(t, s.Cluster, "web", corev1.ServiceTypeClusterIP).Spec.ClusterIP
	s.CallFromPod(t, "web", url)
	s.edge.Call(t, url)
	harness.Eventually(t, "the node to see its peers", func() error {
		status, err := h.Status()
		return errors.Join(err, harness.Contains(fmt.Sprintf("%+v", status.Peers), "Name:edge Address:"+s.edge.IP+" Alive:true"))
	})
	s.await(t, "node/rented", "{.status.addresses[*].type}", "ExternalIP Hostname")
}
