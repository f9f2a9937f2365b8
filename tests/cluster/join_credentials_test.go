package cluster

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/keyutil"

	"skerry/tests/harness"
)

func TestAgentCredentials(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	edge := c.AddAgent(t, c.LAN.NewHost(t, "edge"))
	first := copyOfAgent(t, c, edge.Host)
	t.Run("reach only their own node", func(t *testing.T) { checkAgentLimits(t, c.InNewNamespace(t), first) })
	t.Run("cannot choose a subnet", func(t *testing.T) { checkSubnetIsTheServers(t, c, edge.Host) })

	t.Run("end with the Node", func(t *testing.T) {
		checkDeletionEndsWatch(t, c, first)
		expectRevoked(t, first)
		edge.Process.WaitForLog(t, "are revoked")
		expectText(t, edge.WaitForLink(t, false).Link.Cause, "its Node was deleted")
	})
	c.Server.Stop(t)
	c = harness.StartCluster(t, c.Host)
	t.Run("stay revoked after a restart", func(t *testing.T) {
		expectRevoked(t, first)
		_, err := c.TryKubectl("", "get", "node", "edge")
		expectError(t, err, "not found")
	})

	edge.Process.Stop(t)
	edge = c.AddAgent(t, edge.Host)
	second := copyOfAgent(t, c, edge.Host)
	t.Run("stay revoked when the agent joins again", func(t *testing.T) {
		_, err := second.api(t).CoreV1().Nodes().Get(t.Context(), "edge", metav1.GetOptions{})
		harness.Must(t, err)
		expectRevoked(t, first)
	})

	t.Run("of a wiped agent hold its name until the Node is deleted", func(t *testing.T) {
		edge.Process.Stop(t)
		edge.Run(t, "skerry", "killall")
		edge.Run(t, "rm", "-r", dataDir)
		expectAgentRefusal(t, edge.Host, []string{"--server", c.URL(), "--token", c.Token(t)}, "is taken", "kubectl delete node edge")
		c.Kubectl(t, "delete", "node", "edge")
		c.AddAgent(t, edge.Host)
		c.RunPod(t, harness.PodOn("edge", "web", "serve"))
		expectText(t, c.Kubectl(t, "logs", "web"), "listening on")
		expectRevoked(t, second)
	})
}

func checkAgentLimits(t *testing.T, c *harness.Cluster, edge applicant) {
	ctx, api := t.Context(), edge.api(t).CoreV1()
	for _, node := range []string{"edge", "server"} {
		c.Kubectl(t, "create", "secret", "generic", node, "--from-literal=key=value")
		pod := harness.PodOn(node, node, "serve")
		pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: node}}}}
		c.RunPod(t, pod)
	}
	_, err := api.Secrets(c.Namespace).Get(ctx, "edge", metav1.GetOptions{})
	harness.Must(t, err)

	errOf := func(_ any, err error) error { return err }
	for what, err := range map[string]error{
		"read another node's Secret": errOf(api.Secrets(c.Namespace).Get(ctx, "server", metav1.GetOptions{})),
		"list Secrets":               errOf(api.Secrets("").List(ctx, metav1.ListOptions{})),
		"read its record":            errOf(api.Secrets("kube-system").Get(ctx, "edge.join.skerry", metav1.GetOptions{})),
		"change another Node":        errOf(api.Nodes().Patch(ctx, "server", types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})),
		"add a Node":                 errOf(api.Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "other"}}, metav1.CreateOptions{})),
		"delete another node's pod":  api.Pods(c.Namespace).Delete(ctx, "server", metav1.DeleteOptions{}),
		"read another node's logs":   errOf(api.Pods(c.Namespace).GetLogs("server", &corev1.PodLogOptions{}).DoRaw(ctx)),
		"call another kubelet":       errOf(api.RESTClient().Get().AbsPath("/api/v1/nodes/server/proxy/pods").DoRaw(ctx)),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("an agent tried to %s, and got %v", what, err)
		}
	}

	_, err = edge.join(ctx, "edge", "")
	harness.Must(t, err)
	for _, name := range []string{"other", "server"} {
		_, err = edge.join(ctx, name, "")
		expectError(t, err, "401")
	}
}

// Traffic for a pod goes to the node with its subnet, so a node that chose its
// own could take another's.
func checkSubnetIsTheServers(t *testing.T, c *harness.Cluster, from *harness.Host) {
	node := newApplicant(t, c, from)
	issued, err := node.join(t.Context(), "greedy", secretOf(c.Token(t)))
	harness.Must(t, err)
	node.config.CertData = []byte(issued.ClientCert)
	node.config.KeyData, err = keyutil.MarshalPrivateKeyToPEM(node.key)
	harness.Must(t, err)
	taken := c.WaitForNode(t, "server", "to be ready", harness.IsNodeReady).Spec.PodCIDRs
	_, err = node.api(t).CoreV1().Nodes().Create(t.Context(),
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "greedy"}, Spec: corev1.NodeSpec{PodCIDRs: taken}}, metav1.CreateOptions{})
	expectError(t, err, "cannot choose its pod subnet")
}

// checkDeletionEndsWatch keeps the watch's connection busy, as a kubelet does.
func checkDeletionEndsWatch(t *testing.T, c *harness.Cluster, edge applicant) {
	ctx, stop := context.WithTimeout(t.Context(), harness.Patience)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	api := edge.api(t).CoreV1()
	watch, err := api.RESTClient().Get().AbsPath("/api/v1/services").Param("watch", "true").Stream(ctx)
	harness.Must(t, err)
	defer func() { _ = watch.Close() }()
	wg.Go(func() {
		for ctx.Err() == nil {
			_ = api.RESTClient().Get().AbsPath("/version").Do(ctx).Error() // it is refused from some point on
			time.Sleep(time.Millisecond)
		}
	})
	c.Kubectl(t, "delete", "node", "edge")
	for buffer := make([]byte, 4096); err == nil; {
		_, err = watch.Read(buffer)
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		t.Error("the watch outlived the Node")
	}
}

func expectRevoked(t *testing.T, edge applicant) {
	t.Helper()
	if _, err := edge.api(t).CoreV1().Services("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
		t.Errorf("a revoked certificate listed Services: %v", err)
	}
	if _, err := edge.join(t.Context(), "edge", ""); err == nil || !strings.Contains(err.Error(), "revoked") {
		t.Errorf("a revoked certificate was renewed: %v", err)
	}
}
