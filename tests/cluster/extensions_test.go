package cluster

import (
	"encoding/base64"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

func TestExtensions(t *testing.T) {
	t.Parallel()
	runScenarios(t, harness.StartCluster(t, harness.NewHost(t)), []scenario{
		{"OpenAPI for built-in types", checkBuiltInOpenAPI},
		{"OpenAPI for a CRD", checkCustomOpenAPI},
		{"admission webhook", checkWebhook},
		{"aggregated API", checkAggregatedAPI},
	})
}

// expectExplanation checks `kubectl explain` through OpenAPI v3 and v2.
func expectExplanation(t *testing.T, c *harness.Cluster, field, text string) {
	t.Helper()
	for _, format := range []string{"plaintext", "plaintext-openapiv2"} {
		awaitKubectl(t, c, text, "explain", field, "--output="+format)
	}
}

func checkBuiltInOpenAPI(t *testing.T, c *harness.Cluster) {
	expectExplanation(t, c, "deployment.spec.replicas", "Number of desired pods")

	const manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, %s}"
	c.Apply(t, fmt.Sprintf(manifest, "data: {a: one, b: two}"))
	c.Apply(t, fmt.Sprintf(manifest, "data: {b: three}"))
	data := func() string { return c.Kubectl(t, "get", "configmap", "settings", "--output=jsonpath={.data}") }
	expectText(t, data(), `{"b":"three"}`)
	_, err := c.TryKubectl(fmt.Sprintf(manifest, "data: {b: three, c: four}"), "apply", "--server-side", "--filename=-")
	harness.Must(t, err)
	expectText(t, data(), `{"b":"three","c":"four"}`)

	_, err = c.TryKubectl(fmt.Sprintf(manifest, "dada: {}"), "apply", "--filename=-")
	expectError(t, err, `unknown field "dada"`)
}

func checkCustomOpenAPI(t *testing.T, c *harness.Cluster) {
	c.Apply(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: buoys.test.skerry.internal}
spec:
  group: test.skerry.internal
  scope: Namespaced
  names: {kind: Buoy, plural: buoys}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          depth: {type: integer, minimum: 1, description: Metres of water below.}
`)
	expectExplanation(t, c, "buoy.depth", "Metres of water below.")

	const manifest = "{apiVersion: test.skerry.internal/v1, kind: Buoy, metadata: {name: north}, depth: %d}"
	c.Apply(t, fmt.Sprintf(manifest, 12))
	c.Apply(t, fmt.Sprintf(manifest, 34))
	expectText(t, c.Kubectl(t, "get", "buoy", "north", "--output=jsonpath={.depth}"), "34")
	_, err := c.TryKubectl(fmt.Sprintf(manifest, 0), "apply", "--filename=-")
	expectError(t, err, "greater than or equal to 1")
}

// runExtension runs the workload with TLS behind the Service "extension", and
// returns the CA bundle that trusts it. The files appear in /tls.
func runExtension(t *testing.T, c *harness.Cluster, files map[string]string, flags ...string) string {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey("extension."+c.Namespace+".svc", nil, nil)
	harness.Must(t, err)
	_, err = c.Client.CoreV1().Secrets(c.Namespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "tls"},
		Data:       map[string][]byte{"tls.crt": chain, "tls.key": key},
		StringData: files,
	}, metav1.CreateOptions{})
	harness.Must(t, err)

	pod := harness.Pod("extension", append([]string{"serve", "-tls=/tls"}, flags...)...)
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "tls", MountPath: "/tls"}}
	pod.Spec.Volumes = []corev1.Volume{{Name: "tls", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "tls"}}}}
	runBehindService(t, c, pod)
	return base64.StdEncoding.EncodeToString(chain)
}

func checkWebhook(t *testing.T, c *harness.Cluster) {
	c.Apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: workload}
webhooks:
- name: workload.test.skerry.internal
  admissionReviewVersions: [v1]
  sideEffects: None
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  clientConfig:
    service: {namespace: %[1]s, name: extension, port: 80, path: /admit}
    caBundle: %[2]s
`, c.Namespace, runExtension(t, c, nil)))

	create := func(labels map[string]string) (*corev1.ConfigMap, error) {
		return c.Client.CoreV1().ConfigMaps(c.Namespace).Create(t.Context(),
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "sample-", Labels: labels}}, metav1.CreateOptions{})
	}
	harness.Eventually(t, "the webhook to add its label", func() error {
		made, err := create(nil)
		if err == nil && made.Labels["admitted"] != "true" {
			err = fmt.Errorf("the labels are %v", made.Labels)
		}
		return err
	})
	_, err := create(map[string]string{"refuse": "true"})
	expectError(t, err, "the workload refuses this object")
}

func checkAggregatedAPI(t *testing.T, c *harness.Cluster) {
	// The pod accepts only clients of the CA that the cluster publishes for this.
	frontProxyCA := c.Kubectl(t, "get", "configmap", "extension-apiserver-authentication", "--namespace=kube-system",
		"--output=jsonpath={.data.requestheader-client-ca-file}")
	c.Apply(t, fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.greetings.test.skerry.internal}
spec:
  group: greetings.test.skerry.internal
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: %s, name: extension, port: 80}
  caBundle: %s
`, c.Namespace, runExtension(t, c, map[string]string{"front-proxy.crt": frontProxyCA}, "-front-proxy-ca=/tls/front-proxy.crt")))

	admin := c.Kubectl(t, "auth", "whoami", "--output=jsonpath={.status.userInfo.username}")
	harness.Eventually(t, "the aggregated API to greet the admin", func() error {
		user, err := c.TryKubectl("", "get", "greeting", "hello", "--output=jsonpath={.user}")
		if err == nil && user != admin {
			err = fmt.Errorf("it saw user %q, want %q", user, admin)
		}
		return err
	})
}
