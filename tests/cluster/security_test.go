package cluster

import (
	"bytes"
	"crypto/tls"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skerry/tests/harness"
)

func TestSecurity(t *testing.T) {
	t.Parallel()
	runScenarios(t, harness.StartCluster(t, harness.NewHost(t)), []scenario{
		{"RBAC", checkRBAC},
		{"Node authorizer", checkNodeAuthorizer},
		{"NodeRestriction", checkNodeRestriction},
		{"kubelet authentication", checkKubeletAuthentication},
		{"private files", checkPrivateFiles},
	})
}

// clientAs returns a client that has only the credentials that identify sets.
func clientAs(t *testing.T, c *harness.Cluster, identify func(*rest.Config)) kubernetes.Interface {
	t.Helper()
	config := rest.AnonymousClientConfig(c.Config)
	identify(config)
	client, err := kubernetes.NewForConfig(config)
	harness.Must(t, err)
	return client
}

func nodeClient(t *testing.T, c *harness.Cluster) kubernetes.Interface {
	return clientAs(t, c, func(config *rest.Config) {
		config.CertData = []byte(c.ReadFile(t, dataDir+"/agent/tls/client.crt"))
		config.KeyData = []byte(c.ReadFile(t, dataDir+"/agent/tls/client.key"))
	})
}

func serviceAccountToken(t *testing.T, c *harness.Cluster) string {
	return strings.TrimSpace(c.Kubectl(t, "create", "token", "default"))
}

func expectForbidden(t *testing.T, what string, err error) {
	t.Helper()
	if !apierrors.IsForbidden(err) {
		t.Errorf("%s gave %v, want Forbidden", what, err)
	}
}

func checkRBAC(t *testing.T, c *harness.Cluster) {
	list := func(client kubernetes.Interface, namespace string) error {
		_, err := client.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{})
		return err
	}
	if err := list(clientAs(t, c, func(*rest.Config) {}), c.Namespace); !apierrors.IsUnauthorized(err) && !apierrors.IsForbidden(err) {
		t.Errorf("an anonymous list gave %v, want a refusal", err)
	}

	account := clientAs(t, c, func(config *rest.Config) { config.BearerToken = serviceAccountToken(t, c) })
	expectForbidden(t, "a list with no role", list(account, c.Namespace))
	c.Kubectl(t, "create", "rolebinding", "viewer", "--clusterrole=view", "--serviceaccount="+c.Namespace+":default")
	harness.Eventually(t, "the role to apply", func() error { return list(account, c.Namespace) })
	expectForbidden(t, "a list in another namespace", list(account, "kube-system"))
}

func checkNodeAuthorizer(t *testing.T, c *harness.Cluster) {
	c.Kubectl(t, "create", "secret", "generic", "used", "--from-literal=key=value")
	c.Kubectl(t, "create", "secret", "generic", "unused", "--from-literal=key=value")
	pod := harness.Pod("web", "serve")
	pod.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{
		SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "used"}},
	}}
	c.RunPod(t, pod)

	node := nodeClient(t, c).CoreV1()
	_, err := node.Secrets(c.Namespace).Get(t.Context(), "used", metav1.GetOptions{})
	harness.Must(t, err)
	_, err = node.Secrets(c.Namespace).Get(t.Context(), "unused", metav1.GetOptions{})
	expectForbidden(t, "reading a Secret that none of the node's pods use", err)
	_, err = node.Secrets(c.Namespace).List(t.Context(), metav1.ListOptions{})
	expectForbidden(t, "listing Secrets", err)
	_, err = node.Pods("").List(t.Context(), metav1.ListOptions{})
	expectForbidden(t, "listing every node's pods", err)
}

func checkNodeRestriction(t *testing.T, c *harness.Cluster) {
	c.Apply(t, "{apiVersion: v1, kind: Node, metadata: {name: other}, spec: {unschedulable: true}}")
	defer c.Kubectl(t, "delete", "node", "other")

	node := nodeClient(t, c).CoreV1()
	label := func(name, key string) error {
		patch := `{"metadata": {"labels": {"` + key + `": "yes"}}}`
		_, err := node.Nodes().Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		return err
	}
	harness.Must(t, label(c.Name, "plain"))
	expectForbidden(t, "setting a reserved label", label(c.Name, "node-restriction.kubernetes.io/trusted"))
	expectForbidden(t, "labelling another node", label("other", "plain"))
	_, err := node.Pods(c.Namespace).Create(t.Context(), harness.Pod("own", "serve"), metav1.CreateOptions{})
	expectForbidden(t, "creating a pod", err)
}

func checkKubeletAuthentication(t *testing.T, c *harness.Cluster) {
	// What is under test is whom the kubelet trusts, not its certificate.
	client := http.Client{Transport: &http.Transport{DialContext: c.DialContext, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	defer client.CloseIdleConnections()
	for authorization, want := range map[string]int{
		"":                                    http.StatusUnauthorized,
		"Bearer " + serviceAccountToken(t, c): http.StatusForbidden,
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+c.IP+":10250/pods", nil)
		harness.Must(t, err)
		req.Header.Set("Authorization", authorization)
		resp, err := client.Do(req)
		harness.Must(t, err)
		harness.Must(t, resp.Body.Close())
		if resp.StatusCode != want {
			t.Errorf("the kubelet answered %s, want %d", resp.Status, want)
		}
	}
	expectText(t, c.Kubectl(t, "get", "--raw=/api/v1/nodes/"+c.Name+"/proxy/pods"), "PodList")
	_, err := c.Get("http://" + c.IP + ":10255/pods")
	expectError(t, err, "connection refused")
}

func checkPrivateFiles(t *testing.T, c *harness.Cluster) {
	for _, dir := range []string{"/etc/skerry", dataDir + "/server", dataDir + "/agent/tls"} {
		keys := 0
		walkFiles(t, c.Host, dir, func(path string, info fs.FileInfo, data []byte) {
			if !bytes.Contains(data, []byte("PRIVATE KEY-----")) && !bytes.Contains(data, []byte("client-key-data")) {
				return
			}
			if keys++; info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s holds a key and has mode %s", path, info.Mode())
			}
		})
		if keys == 0 {
			t.Errorf("found no key under %s", dir)
		}
	}
	// These give away as much as a key does.
	for _, path := range []string{dataDir + "/server/db", "/run/skerry/server/datastore.sock", "/run/skerry/containerd/containerd.sock"} {
		info, err := os.Stat(c.Path(path))
		harness.Must(t, err)
		access := "-w"
		if info.IsDir() {
			access = "-x"
		}
		_, err = c.Try("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "test", "!", access, path)
		if err != nil {
			t.Errorf("%s is open to other users: %v", path, err)
		}
	}
}
