package cluster

import (
	"crypto/ed25519"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"skerry/tests/harness"
)

// A lone server makes these controllers only when their first object appears.
// Each has a queue, whose metrics show when that was.
func TestControllersWakeOnTheirFirstObject(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.NewHost(t))
	_, key, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: "reader"}, nil, nil)
	harness.Must(t, err)
	// These pods are never scheduled, so nothing has to run.
	pod := "schedulingGates: [{name: example.com/hold}], containers: [{name: main, image: none}]"
	names := strings.NewReplacer("$POD", pod, "$REQUEST", base64.StdEncoding.EncodeToString(request),
		"$TEMPLATE", "template: {metadata: {labels: {app: a}}, spec: {"+pod+"}}",
		"$JOB", "template: {spec: {restartPolicy: Never, "+pod+"}}")
	isAwake := func(queue string) error {
		if !strings.Contains(c.Kubectl(t, "get", "--raw=/metrics"), `workqueue_adds_total{name="`+queue+`"}`) {
			return errors.New("the queue has no metrics")
		}
		return nil
	}

	// By the time that one wakes, a user's policy may refuse new accounts.
	harness.Eventually(t, "the controllers' accounts", func() error {
		_, err := c.TryKubectl("", "get", "serviceaccounts", "--namespace=kube-system", "replication-controller", "statefulset-controller",
			"daemon-set-controller", "horizontal-pod-autoscaler", "job-controller", "resourcequota-controller")
		return err
	})

	for _, step := range []struct{ queue, kind, content, object, path, want string }{
		{"replicationmanager", "v1 ReplicationController", "spec: {selector: {app: a}, $TEMPLATE}", "rc/first", "{.status.replicas}", "1"},
		{"statefulset", "apps/v1 StatefulSet", "spec: {selector: {matchLabels: {app: a}}, $TEMPLATE}", "pod/first-0", "{.metadata.name}", "first-0"},
		{"daemonset", "apps/v1 DaemonSet", "spec: {selector: {matchLabels: {app: a}}, $TEMPLATE}", "ds/first", "{.status.desiredNumberScheduled}", "1"},
		{"horizontalpodautoscaler", "autoscaling/v2 HorizontalPodAutoscaler",
			"spec: {minReplicas: 2, maxReplicas: 2, scaleTargetRef: {apiVersion: v1, kind: ReplicationController, name: first}}", "rc/first", "{.spec.replicas}", "2"},
		{"job", "batch/v1 CronJob", "spec: {schedule: '@every 1s', concurrencyPolicy: Forbid, jobTemplate: {spec: {$JOB}}}", "jobs", "{.items[*].status.active}", "1"},
		{"ephemeral_volume", "v1 Pod",
			"spec: {$POD, volumes: [{name: data, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}}}]}",
			"pvc/first-data", "{.metadata.name}", "first-data"},
		{"pvprotection", "v1 PersistentVolume", "spec: {capacity: {storage: 1Mi}, accessModes: [ReadOnlyMany], hostPath: {path: /mnt}}", "pv/first", "{.status.phase}", "Available"},
		{"validatingadmissionpolicy-status", "admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy",
			"spec: {matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}]}, validations: [{expression: object.spec.replica > 1}]}",
			"validatingadmissionpolicy/first", "{.status.typeChecking}", "undefined field 'replica'"},
		{"resourcequota_primary", "v1 ResourceQuota", "spec: {hard: {count/statefulsets.apps: 5}}", "quota/first", "{.status.used}", `"1"`},
	} {
		version, kind, _ := strings.Cut(step.kind, " ")
		t.Run(kind, func(t *testing.T) {
			if isAwake(step.queue) == nil {
				t.Error("the controller runs with nothing to do")
			}
			c.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: first}, %s}", version, kind, names.Replace(step.content)))
			harness.Eventually(t, step.object, func() error {
				got, err := c.TryKubectl("", "get", step.object, "--output=jsonpath="+step.path)
				return errors.Join(err, harness.Contains(got, step.want))
			})
			harness.Eventually(t, step.queue, func() error { return isAwake(step.queue) })
		})
	}
	t.Run("the signer and the token controller", func(t *testing.T) {
		c.Apply(t, names.Replace(`# Those that never sleep
---
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: first, annotations: {kubernetes.io/service-account.name: default}}}
---
{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: first},
 spec: {request: $REQUEST, signerName: kubernetes.io/kube-apiserver-client, usages: [client auth]}}`))
		c.Kubectl(t, "certificate", "approve", "first")
		harness.Eventually(t, "a certificate and a token", func() error {
			got, err := c.TryKubectl("", "get", "csr/first", "secret/first", "--output=yaml")
			return errors.Join(err, harness.Contains(got, "certificate: LS0tLS1CRUdJTi", "ca.crt: LS0tLS1CRUdJTi", "token: ZXlK"))
		})
	})
}
