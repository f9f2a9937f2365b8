package cluster

import (
	"os"
	"strings"
	"testing"

	"skerry/tests/harness"
)

func (s toolSite) checkDRA(t *testing.T) {
	s.serveImages(t, "test-driver")
	// These include a policy that holds the driver to the node that its token names.
	s.Apply(t, strings.ReplaceAll(toolFile(t, toolsDir+"dra-rbac.yaml"), "dra-kubelet-plugin-namespace", s.Namespace))
	s.deploy(t, "dra.yaml")
	s.await(t, "resourceslices", "{.items[*].spec.nodeName} {.items[*].spec.devices[*].name}", "edge device-00")

	s.deploy(t, "dra-user.yaml", "$POD", "first")
	s.WaitForPod(t, "first", "to be ready", harness.IsReady)
	expectInPod(t, s.Cluster, "first", "fast", "env", "user_mode")
	s.deploy(t, "dra-user.yaml", "$POD", "second")
	awaitKubectl(t, s.Cluster, "cannot allocate all claims", "events", "--for=pod/second")
	s.Kubectl(t, "delete", "pod/first")
	s.WaitForPod(t, "second", "to get the device", harness.IsReady)
	expectInPod(t, s.Cluster, "second", "fast", "env", "user_mode")

	s.Kubectl(t, "delete", "pod/second")
	s.await(t, "resourceclaims", "{.items[*].metadata.name}", "")
	if left, err := os.ReadDir(s.edge.Path("/run/cdi")); err != nil || len(left) > 0 {
		t.Errorf("the devices were not unprepared: %v, %v", left, err)
	}
	// The kubelet withdraws the devices of a driver that has gone.
	s.Kubectl(t, "delete", "pod/driver")
	s.await(t, "resourceslices", "{.items[*].metadata.name}", "")
}
