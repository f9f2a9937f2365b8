package cluster

import (
	"fmt"
	"testing"

	"skerry/tests/harness"
)

const webDeployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: main
        image: ` + harness.Image + `
        readinessProbe: {httpGet: {path: /probe/ready, port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
`

func TestRollout(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	checkRollout(t, h, h.IP)
}

func TestRolloutWithOnlyLoopback(t *testing.T) {
	t.Parallel()
	checkRollout(t, harness.NewOfflineHost(t), "203.0.113.1")
}

func checkRollout(t *testing.T, h *harness.Host, nodeAddress string) {
	c := harness.StartCluster(t, h)
	c.Apply(t, webDeployment)
	if client := c.RunPod(t, harness.Pod("client", "serve")); client.Status.HostIP != nodeAddress {
		t.Errorf("the node's address is %s, want %s", client.Status.HostIP, nodeAddress)
	}
	expectThreeReplicas(t, c, "v1")

	c.Kubectl(t, "set", "image", "deployment/web", "main="+harness.ImageV2)
	expectThreeReplicas(t, c, "v2")

	c.Kubectl(t, "rollout", "undo", "deployment/web")
	expectThreeReplicas(t, c, "v1")

	expectInPod(t, c, "client", `"serverAddressByClientCIDRs"`, "api", "kubernetes.default.svc", "/api")
}

// expectThreeReplicas calls the Service by name until three pods have answered
// with the version, and no other version in between.
func expectThreeReplicas(t *testing.T, c *harness.Cluster, version string) {
	t.Helper()
	c.Kubectl(t, "rollout", "status", "deployment/web")
	seen := map[string]bool{}
	harness.Eventually(t, "three replicas of "+version, func() error {
		reply, err := harness.ParseReply(c.Exec("client", "get", "http://web"))
		if err != nil {
			return err
		}
		if reply.Version != version {
			clear(seen)
			return fmt.Errorf("%s answered with %s", reply.Hostname, reply.Version)
		}
		if seen[reply.Hostname] = true; len(seen) < 3 {
			return fmt.Errorf("only %v have answered", seen)
		}
		return nil
	})
}
