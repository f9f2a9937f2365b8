package cluster

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

func (s toolSite) checkOperator(t *testing.T) {
	s.serveImages(t, "extensions")
	chain, key, err := cert.GenerateSelfSignedCertKey("operator."+s.Namespace+".svc", nil, nil)
	harness.Must(t, err)
	s.deploy(t, "operator.yaml", "$CHAIN", base64.StdEncoding.EncodeToString(chain), "$KEY", base64.StdEncoding.EncodeToString(key))
	s.await(t, "deployment/operator", "{.status.readyReplicas}", "2")

	apply := func(version, name, fields string) error {
		_, err := s.TryKubectl(fmt.Sprintf("{apiVersion: tools.test/%s, kind: Beacon, metadata: {name: %s}, %s}", version, name, fields), "apply", "--filename=-")
		return err
	}
	harness.Eventually(t, "the webhooks to answer", func() error { return apply("v1", "north", "") })
	s.await(t, "configmap/north", "{.data.color}", "white")
	expectError(t, apply("v1", "north", "color: black"), "no ship would see it")
	harness.Must(t, apply("v2", "south", "light: red"))
	s.await(t, "configmap/south", "{.data.color}", "red")
	s.await(t, "beacons.v2.tools.test/north", "{.light}", "white")
	s.Kubectl(t, "delete", "configmap/south")
	s.await(t, "configmap/south", "{.data.color}", "red")

	leader := func() string {
		pod, _, _ := strings.Cut(s.Kubectl(t, "get", "lease/operator", "--output=jsonpath={.spec.holderIdentity}"), "_")
		return pod
	}
	first := leader()
	s.await(t, "beacon/north", "{.status.keeper}", first)
	// It does not give up its lease, so the next leader must wait for that to expire.
	s.Kubectl(t, "delete", "pod", first)
	harness.Eventually(t, "the other replica to admit a change", func() error { return apply("v1", "north", "color: green") })
	s.await(t, "configmap/north", "{.data.color}", "green")
	if leader() == first {
		t.Errorf("%s is gone, and still holds the lease", first)
	}
	s.await(t, "beacon/north", "{.status.keeper}", leader())

	s.Kubectl(t, "delete", "beacons", "--all")
	s.Kubectl(t, "wait", "--for=delete", "configmap/north", "configmap/south", "--timeout="+harness.Patience.String())
	s.Kubectl(t, "delete", "crd/beacons.tools.test", "deployment/operator")
}

func (s toolSite) checkScheduler(t *testing.T) {
	s.serveImages(t, "kube-scheduler")
	pod := harness.Pod("second", "serve")
	pod.Spec.SchedulerName = "second"
	s.CreatePod(t, pod)
	s.grant(t, "system:kube-scheduler", "system:volume-scheduler")
	s.deploy(t, "scheduler.yaml")
	s.WaitForPod(t, "second", "to be ready", harness.IsReady)
	for pod, scheduler := range map[string]string{"second": "second", "scheduler": "default-scheduler"} {
		awaitKubectl(t, s.Cluster, "<"+scheduler+">", "get", "events", "--field-selector=reason=Scheduled,involvedObject.name="+pod,
			"--output=jsonpath=<{.items[*].reportingComponent}>")
	}
	s.Kubectl(t, "delete", "pods", "--all")
}
