package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

// hiddenValue is in every Secret of these tests, and must be in no file.
const hiddenValue = "a-value-that-only-secrets-hold"

func TestKeysAndAccess(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t), "--audit-log")
	t.Run("an idle cluster leaves the audit log alone", func(t *testing.T) { checkAuditIsQuiet(t, c) })
	runScenarios(t, c, []scenario{
		{"Secrets are encrypted", checkSecretsAtRest},
		{"audit log", checkAuditLog},
		{"metrics", checkMetricsNeedAuthorization},
		{"certificates", checkCertificateCommands},
	})
}

func checkSecretsAtRest(t *testing.T, c *harness.Cluster) {
	const visible = "a-value-of-a-config-map"
	c.Kubectl(t, "create", "configmap", "visible", "--from-literal=key="+visible)
	written := createHiddenSecrets(t, c, 3)
	var files []byte
	walkFiles(t, c.Host, dataDir+"/server/db", func(_ string, _ fs.FileInfo, data []byte) { files = append(files, data...) })
	for text, want := range map[string]bool{visible: true, hiddenValue: false, "PRIVATE KEY": false, secretOf(c.Token(t)): false} {
		if bytes.Contains(files, []byte(text)) != want {
			t.Errorf("that the datastore's files hold %q is not %t", text, want)
		}
	}

	first := waitForEncryption(t, c, "aescbc", "done")
	expectStoredWith(t, c, first.prefix())
	expectText(t, c.Run(t, "skerry", "secrets-encrypt", "status"), "enabled", first.ActiveKey, "server has the current keys")
	expectStoredWith(t, c, rotateSecretsKey(t, c, first).prefix())
	expectHiddenSecrets(t, c, written)
}

func TestControlKeysRotateAcrossServers(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	const noAgent = "--disable-agent"
	servers := harness.StartRaft(t, 3, noAgent)
	written := createHiddenSecrets(t, servers[0], 60)
	key := waitForEncryption(t, servers[0], "aescbc", "done")
	expectEverywhere := func(t *testing.T) {
		for _, c := range servers {
			if got := waitForEncryption(t, c, "aescbc", "done"); got.ActiveKey != key.ActiveKey {
				t.Errorf("%s uses the key %s, want %s", c.Name, got.ActiveKey, key.ActiveKey)
			}
			expectHiddenSecrets(t, c, written)
		}
		expectStoredWith(t, servers[0], key.prefix())
	}

	step(t, "while Secrets are written", func(t *testing.T) {
		stop := churnSecrets(t, servers)
		// The second drops the first key, so whatever was missed becomes unreadable.
		for _, c := range servers[1:] {
			key = rotateSecretsKey(t, c, key)
		}
		written = append(written, stop()...)
		expectEverywhere(t)
	})

	step(t, "waits for a server that is down", func(t *testing.T) {
		servers[2].Server.Stop(t)
		harness.Eventually(t, "the others to take writes", func() error {
			_, err := createHiddenSecret(t.Context(), servers[1])
			return err
		})
		_, err := servers[1].Try("skerry", "secrets-encrypt", "rotate-keys", "--timeout=3s")
		expectError(t, err, "distributing", "server3 is behind", "has not ended yet")
		harness.Eventually(t, "status to name the server", func() error {
			status, err := servers[0].Status()
			return errors.Join(err, harness.Contains(status.Component("secrets encryption").Cause, "waiting for server server3"))
		})
		written = append(written, createHiddenSecrets(t, servers[0], 3)...)
		expectStoredWith(t, servers[0], key.prefix())
	})

	step(t, "goes on after a power cut", func(t *testing.T) {
		// A policy stops the rewriting halfway, so that the cut is sure to fall within it.
		slices.Sort(written)
		servers[0].Apply(t, fmt.Sprintf(secretFreeze, written[len(written)/2]))
		harness.Eventually(t, "the policy to apply", func() error {
			_, err := servers[0].TryKubectl("", "label", "secret", written[len(written)/2], "a=b", "--dry-run=server")
			return harness.Contains(fmt.Sprint(err), "frozen")
		})
		servers[2] = harness.StartCluster(t, servers[2].Host, noAgent)
		next := waitForEncryption(t, servers[0], "aescbc", "reencrypting")
		harness.Eventually(t, "Secrets under both keys", func() error {
			if stored := storedSecrets(t, servers[0]); countPrefixed(stored, next.prefix()) < 10 || countPrefixed(stored, key.prefix()) == 0 {
				return errors.New("too few have the new key, or none the old")
			}
			return nil
		})
		for _, c := range servers {
			harness.Must(t, c.PowerCut())
		}
		for _, c := range servers {
			harness.Must(t, c.Boot())
			c.Server = c.Start(t, "skerry", "server", noAgent)
		}
		for i, c := range servers {
			servers[i] = harness.Connect(t, c.Host, c.Server)
		}
		expectHiddenSecrets(t, servers[2], written)
		servers[0].Kubectl(t, "delete", "validatingadmissionpolicybinding", "freeze")
		key = next
		expectEverywhere(t)
	})
}

const secretFreeze = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: freeze}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets], resourceNames: [%s]}]
  validations: [{expression: "false", message: frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: freeze}
spec: {policyName: freeze, validationActions: [Deny]}
`

func TestControlKeysFollowTheSettings(t *testing.T) {
	harness.Slow(t, "control")
	t.Parallel()
	h := harness.NewHost(t)
	h.WriteFile(t, "/etc/skerry/encryption.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers: [{aesgcm: {keys: [{name: own, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]
`, 0o600)
	const plain = "k8s\x00"
	var written []string
	for _, change := range []struct{ flag, provider, prefix string }{
		{"--secrets-encryption=false", "", plain},
		{"--secrets-encryption=true", "aescbc", "k8s:enc:aescbc:v1:"},
		{"--secrets-encryption-provider=secretbox", "secretbox", "k8s:enc:secretbox:v1:"},
		{"--secrets-encryption=false", "", plain},
		{"--secrets-encryption=true", "aescbc", "k8s:enc:aescbc:v1:"},
		{"--kube-apiserver-arg=encryption-provider-config=/etc/skerry/encryption.yaml", "", "k8s:enc:aesgcm:v1:own:"},
	} {
		step(t, strings.ReplaceAll(change.flag, "/", " "), func(t *testing.T) {
			c := harness.StartCluster(t, h, "--disable-agent", change.flag)
			written = append(written, createHiddenSecrets(t, c, 3)...)
			waitForEncryption(t, c, change.provider, "done")
			expectStoredWith(t, c, change.prefix)
			expectHiddenSecrets(t, c, written)
			if change.provider == "" {
				_, err := c.Try("skerry", "secrets-encrypt", "rotate-keys")
				expectError(t, err, "does not encrypt", "Fix:")
			}
			c.Server.Stop(t)
		})
	}
}

// encryptionStatus is the report of `skerry secrets-encrypt status`.
type encryptionStatus struct {
	Provider, ActiveKey, Stage string
	Servers                    []struct{ Current bool }
}

func (s encryptionStatus) prefix() string {
	return "k8s:enc:" + s.Provider + ":v1:" + s.ActiveKey + ":"
}

// waitForEncryption also waits for every server to have the keys.
func waitForEncryption(t *testing.T, c *harness.Cluster, provider, stage string) (status encryptionStatus) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to be %s with provider %q", c.Name, stage, provider), func() error {
		out, err := c.Try("skerry", "secrets-encrypt", "status", "-o", "json")
		status = encryptionStatus{}
		if err = errors.Join(err, json.Unmarshal([]byte(out), &status)); err != nil {
			return err
		}
		if status.Provider != provider || status.Stage != stage || slices.Contains(status.Servers, struct{ Current bool }{false}) {
			return errors.New(out)
		}
		return nil
	})
	return status
}

func rotateSecretsKey(t *testing.T, c *harness.Cluster, old encryptionStatus) encryptionStatus {
	t.Helper()
	out := c.Run(t, "skerry", "secrets-encrypt", "rotate-keys")
	status := waitForEncryption(t, c, old.Provider, "done")
	if status.ActiveKey == old.ActiveKey {
		t.Fatalf("the key is still %s", old.ActiveKey)
	}
	expectText(t, out, status.ActiveKey, "done")
	return status
}

func createHiddenSecret(ctx context.Context, c *harness.Cluster) (*corev1.Secret, error) {
	return c.Client.CoreV1().Secrets(c.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "hidden-"}, StringData: map[string]string{"key": hiddenValue}, Immutable: new(true),
	}, metav1.CreateOptions{})
}

func createHiddenSecrets(t *testing.T, c *harness.Cluster, count int) (names []string) {
	t.Helper()
	for range count {
		secret, err := createHiddenSecret(t.Context(), c)
		harness.Must(t, err)
		names = append(names, secret.Name)
	}
	return names
}

// churnSecrets has each server create Secrets, and the next change them. No
// request may fail. The result stops that, and returns their names.
func churnSecrets(t *testing.T, servers []*harness.Cluster) (stop func() []string) {
	var (
		stopped atomic.Bool
		writers sync.WaitGroup
		names   = make([][]string, len(servers))
	)
	for i, c := range servers {
		next := servers[(i+1)%len(servers)].Client.CoreV1().Secrets(c.Namespace)
		writers.Go(func() {
			for !stopped.Load() {
				secret, err := createHiddenSecret(t.Context(), c)
				for n := 0; n < 10 && err == nil; n++ {
					patch := fmt.Appendf(nil, `{"metadata": {"labels": {"n": "%d"}}}`, n)
					_, err = next.Patch(t.Context(), secret.Name, "application/merge-patch+json", patch, metav1.PatchOptions{})
				}
				if err != nil {
					t.Errorf("a write during the rotation failed: %v", err)
					return
				}
				names[i] = append(names[i], secret.Name)
			}
		})
	}
	stop = func() []string {
		stopped.Store(true)
		writers.Wait()
		return slices.Concat(names...)
	}
	t.Cleanup(func() { stop() })
	return stop
}

func expectHiddenSecrets(t *testing.T, c *harness.Cluster, names []string) {
	t.Helper()
	for _, name := range names { // a list may come from the cache, and a get never does
		secret, err := c.Client.CoreV1().Secrets(c.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		harness.Must(t, err)
		if string(secret.Data["key"]) != hiddenValue {
			t.Fatalf("the Secret %s holds %q", name, secret.Data)
		}
	}
}

// storedSecrets returns every Secret as the datastore has it.
func storedSecrets(t *testing.T, c *harness.Cluster) (values []string) {
	t.Helper()
	store := dialDatastore(t, c.Host)
	defer func() { _ = store.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	found, err := store.Get(ctx, "/registry/secrets/", clientv3.WithPrefix())
	harness.Must(t, err)
	for _, entry := range found.Kvs {
		values = append(values, string(entry.Value))
	}
	return values
}

func countPrefixed(values []string, prefix string) (n int) {
	for _, value := range values {
		if strings.HasPrefix(value, prefix) {
			n++
		}
	}
	return n
}

func expectStoredWith(t *testing.T, c *harness.Cluster, prefix string) {
	t.Helper()
	stored := storedSecrets(t, c)
	if n := countPrefixed(stored, prefix); n == 0 || n != len(stored) {
		t.Errorf("%d of %d Secrets are stored as %q", n, len(stored), prefix)
	}
}
