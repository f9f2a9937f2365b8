package cluster

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"skerry/tests/harness"
)

func (s toolSite) checkCSI(t *testing.T) {
	s.serveImages(t, "extensions", "csi-provisioner")
	s.Apply(t, strings.ReplaceAll(toolFile(t, toolsDir+"provisioner-rbac.yaml"), "namespace: default", "namespace: "+s.Namespace))
	s.deploy(t, "csi.yaml")
	s.await(t, "csinode/edge", "{.spec.drivers[*].topologyKeys[*]}", "io.kubernetes.storage.mock/node")
	s.CreatePod(t, podWithClaim("user", "data"))

	// The test does the job of the external-attacher sidecar.
	attachment := strings.TrimSpace(awaitKubectl(t, s.Cluster, "csi-", "get", "volumeattachments", "--output=name"))
	s.Kubectl(t, "patch", attachment, "--subresource=status", "--type=merge", `--patch={"status": {"attached": true, "attachmentMetadata": {"device": "/dev/mock"}}}`)
	pod := s.WaitForPod(t, "user", "to be ready", harness.IsReady)
	_, err := s.Exec("user", "write", "/data/note", "precious")
	harness.Must(t, err)
	volume := s.Kubectl(t, "get", "pvc/data", "--output=jsonpath={.spec.volumeName}")
	expectText(t, s.edge.ReadFile(t, "/var/lib/kubelet/pods/"+string(pod.UID)+"/volumes/kubernetes.io~csi/"+volume+"/mount/note"), "precious")

	s.Kubectl(t, "delete", "pod/user", "pvc/data")
	s.Kubectl(t, "wait", "--for=delete", attachment, "pv/"+volume, "--timeout="+harness.Patience.String())
	calls := slices.Compact(regexp.MustCompile(`(?m)\w+Volume$`).FindAllString(s.Kubectl(t, "logs", "driver", "--container=mock"), -1))
	want := []string{"CreateVolume", "NodeStageVolume", "NodePublishVolume", "NodeUnpublishVolume", "NodeUnstageVolume", "DeleteVolume"}
	if !slices.Equal(calls, want) {
		t.Errorf("the driver got %q, want %q", calls, want)
	}
	s.Kubectl(t, "delete", "pod/driver")
}
