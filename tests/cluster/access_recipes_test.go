package cluster

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

const mockIssuer, mockAuthorizer = "127.0.0.1:8441", "127.0.0.1:8442"

func TestControlAccessRecipes(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	h := harness.NewHost(t)
	local := strings.NewReplacer("id.example.com", mockIssuer, "authz.example.com", mockAuthorizer)
	for path, text := range accessRecipes(t) {
		if strings.HasPrefix(path, "/") {
			h.WriteFile(t, path, local.Replace(text), 0o600)
		}
	}
	issuerTLS := mockCertificate(t, h, "/etc/skerry/oidc-ca.crt")
	serveInHost(t, h, mockAuthorizer, mockCertificate(t, h, "/etc/skerry/webhook-ca.crt"), allowOnlyGrace)
	traces := collectTraces(t, h)
	c := harness.StartCluster(t, h, "--audit-log")
	sign := serveIssuer(t, h, issuerTLS) // the server must not have needed it

	t.Run("OIDC", func(t *testing.T) {
		h.Run(t, "sh", "-c", submatches(`(?m)^(skerry kubectl .*oidc.*)$`, accessManual(t))[0])
		checkOIDC(t, c, sign)
	})
	t.Run("ABAC", func(t *testing.T) {
		ada := clientOfUser(t, c, "ada")
		harness.Must(t, tryListingPods(t, ada, "default"))
		expectForbidden(t, "another namespace", tryListingPods(t, ada, "kube-system"))
		expectForbidden(t, "a write", ada.CoreV1().Pods("default").Delete(t.Context(), "any", metav1.DeleteOptions{}))
	})
	t.Run("webhook", func(t *testing.T) { checkAuthorizationWebhook(t, c) })
	t.Run("Pod Security", func(t *testing.T) {
		const privileged = `--overrides={"spec": {"hostPID": true}}`
		_, err := c.TryKubectl("", "run", "nosy", "--image=none", "--dry-run=server", privileged)
		expectError(t, err, `violates PodSecurity "baseline`)
		c.Kubectl(t, "run", "nosy", "--image=none", "--dry-run=server", privileged, "--namespace=kube-system")
		_, err = c.TryKubectl("", "run", "plain", "--image=none", "--dry-run=server", "--warnings-as-errors")
		expectError(t, err, `would violate PodSecurity "restricted`, "pod/plain created")
	})
	t.Run("tracing", func(t *testing.T) {
		harness.Eventually(t, "a trace of the test's requests", func() error {
			for range 50 {
				harness.Must(t, tryListingPods(t, c.Client, tracedNamespace))
			}
			if !traces.Load() {
				return errors.New("none has come")
			}
			return nil
		})
	})
	t.Run("scheduler profiles", func(t *testing.T) { checkSchedulerProfiles(t, c) })
	t.Run("metrics from elsewhere", func(t *testing.T) { scrapeAll(t, c, c.IP) })
	t.Run("audit rotation", func(t *testing.T) { checkAuditRotation(t, c) })

	c.Server.Stop(t)
	t.Run("structured configuration", func(t *testing.T) {
		h.Run(t, "sh", "-c", "cd /etc/skerry/config.yaml.d && rm oidc.yaml abac.yaml webhook.yaml")
		h.WriteFile(t, "/etc/skerry/authentication.yaml", fmt.Sprintf(structuredAuthentication, mockIssuer, h.ReadFile(t, "/etc/skerry/oidc-ca.crt")), 0o600)
		h.WriteFile(t, "/etc/skerry/authorization.yaml", structuredAuthorization, 0o600)
		// With etcd, the scheduler reads its profiles in another process.
		h.WriteFile(t, configFile, `cluster-init: true
kube-apiserver-arg: [authentication-config=/etc/skerry/authentication.yaml, authorization-config=/etc/skerry/authorization.yaml]`, 0o600)
		c := harness.StartCluster(t, h)
		checkOIDC(t, c, sign)
		checkAuthorizationWebhook(t, c)
		pod := harness.Pod("later", "serve")
		pod.Spec.SchedulerName = "packing"
		c.CreatePod(t, pod)
		c.WaitForPod(t, pod.Name, "to get a node", func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
		scrapeAll(t, c, c.IP)
	})
}

const structuredAuthentication = `
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
anonymous: {enabled: true, conditions: [{path: /livez}]}
jwt:
- issuer: {url: "https://%s", audiences: [skerry], certificateAuthority: %q}
  claimMappings:
    username: {claim: email, prefix: ""}
    groups: {claim: groups, prefix: "oidc:"}
`

const structuredAuthorization = `
apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers:
- {type: Node, name: node}
- {type: RBAC, name: rbac}
- type: Webhook
  name: webhook
  webhook:
    timeout: 30s
    failurePolicy: NoOpinion
    subjectAccessReviewVersion: v1
    connectionInfo: {type: KubeConfigFile, kubeConfigFile: /etc/skerry/webhook.kubeconfig}
`

func clientOfUser(t *testing.T, c *harness.Cluster, user string) kubernetes.Interface {
	return clientAs(t, c, func(config *rest.Config) {
		config.CertData, config.KeyData, config.Impersonate.UserName = c.Config.CertData, c.Config.KeyData, user
	})
}

func tryListingPods(t *testing.T, client kubernetes.Interface, namespace string) error {
	_, err := client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{})
	return err
}

// mockCertificate is for loopback. The host gets its CA.
func mockCertificate(t *testing.T, h *harness.Host, caFile string) *tls.Certificate {
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	harness.Must(t, err)
	h.WriteFile(t, caFile, string(chain), 0o644)
	pair, err := tls.X509KeyPair(chain, key)
	harness.Must(t, err)
	return &pair
}

// serveIssuer returns the function that signs its ID tokens.
func serveIssuer(t *testing.T, h *harness.Host, secure *tls.Certificate) (sign func(audience, group string) string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	harness.Must(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	// One document does for both the discovery and the keys.
	serveInHost(t, h, mockIssuer, secure, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"issuer": "https://%[1]s", "jwks_uri": "https://%[1]s/keys", "keys": [{"kty": "RSA", "e": "AQAB", "n": %q}]}`, mockIssuer, encode(key.N.Bytes()))
	})
	return func(audience, group string) string {
		claims := fmt.Appendf(nil, `{"iss": "https://%s", "aud": %q, "exp": %d, "sub": "1", "email": "lin@example.com", "groups": [%q]}`, mockIssuer, audience, time.Now().Add(time.Hour).Unix(), group)
		signed := encode([]byte(`{"alg": "RS256"}`)) + "." + encode(claims)
		sum := sha256.Sum256([]byte(signed))
		signature, _ := rsa.SignPKCS1v15(nil, key, crypto.SHA256, sum[:]) // the key and the hash fit
		return signed + "." + encode(signature)
	}
}

func checkOIDC(t *testing.T, c *harness.Cluster, sign func(audience, group string) string) {
	list := func(audience, group string) error {
		return tryListingPods(t, clientAs(t, c, func(config *rest.Config) { config.BearerToken = sign(audience, group) }), "default")
	}
	harness.Eventually(t, "a viewer to be let in", func() error { return list("skerry", "viewers") })
	expectError(t, list("skerry", "visitors"), `User "lin@example.com" cannot list`)
	if err := list("another", "viewers"); !apierrors.IsUnauthorized(err) {
		t.Errorf("a token for another client gave %v", err)
	}
}

func allowOnlyGrace(w http.ResponseWriter, r *http.Request) {
	var review authorizationv1.SubjectAccessReview
	review.Status.Allowed = json.NewDecoder(r.Body).Decode(&review) == nil && review.Spec.User == "grace"
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the API server reports a broken answer
}

func checkAuthorizationWebhook(t *testing.T, c *harness.Cluster) {
	harness.Must(t, tryListingPods(t, clientOfUser(t, c, "grace"), "kube-system"))
	expectForbidden(t, "a user whom the webhook does not know", tryListingPods(t, clientOfUser(t, c, "other"), "kube-system"))
}

const tracedNamespace = "named-in-a-span"

// collectTraces is just enough of an OTLP collector to tell that a span has named tracedNamespace.
func collectTraces(t *testing.T, h *harness.Host) *atomic.Bool {
	listener, err := h.Listen("tcp4", "127.0.0.1:4317")
	harness.Must(t, err)
	seen := new(atomic.Bool)
	server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if spans, _ := io.ReadAll(r.Body); strings.HasSuffix(r.URL.Path, "TraceService/Export") && strings.Contains(string(spans), tracedNamespace) {
			seen.Store(true)
		}
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		_, _ = w.Write(make([]byte, 5)) // an empty message
	})}
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { harness.Must(t, server.Close()) })
	return seen
}

// checkSchedulerProfiles offers pods two Nodes that no machine is behind. They fill the small one more.
func checkSchedulerProfiles(t *testing.T, c *harness.Cluster) {
	for name, size := range map[string]int{"small": 2, "large": 64} {
		c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {offered: "yes"}}, status: {allocatable: {pods: 9, cpu: %d, memory: %[2]dGi}}}`, name, size))
	}
	for _, want := range []struct{ profile, node string }{{"default-scheduler", "large"}, {"packing", "small"}} {
		c.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {schedulerName: %[1]s, nodeSelector: {offered: "yes"}, tolerations: [{operator: Exists}],
  containers: [{name: main, image: none, resources: {requests: {cpu: 1, memory: 1Gi}}}]}}`, want.profile))
		if pod := c.WaitForPod(t, want.profile, "to get a node", func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }); pod.Spec.NodeName != want.node {
			t.Errorf("%s chose the %s node", want.profile, pod.Spec.NodeName)
		}
	}
}
