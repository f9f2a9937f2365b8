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
// Each stores its service account as it is made, which shows when that was.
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

	for _, step := range []struct{ account, kind, content, object, path, want string }{
		{"replication-controller", "v1 ReplicationController", "spec: {selector: {app: a}, $TEMPLATE}", "rc/first", "{.status.replicas}", "1"},
		{"statefulset-controller", "apps/v1 StatefulSet", "spec: {selector: {matchLabels: {app: a}}, $TEMPLATE}", "pod/first-0", "{.metadata.name}", "first-0"},
		{"daemon-set-controller", "apps/v1 DaemonSet", "spec: {selector: {matchLabels: {app: a}}, $TEMPLATE}", "ds/first", "{.status.desiredNumberScheduled}", "1"},
		{"horizontal-pod-autoscaler", "autoscaling/v2 HorizontalPodAutoscaler",
			"spec: {minReplicas: 2, maxReplicas: 2, scaleTargetRef: {apiVersion: v1, kind: ReplicationController, name: first}}", "rc/first", "{.spec.replicas}", "2"},
		{"job-controller", "batch/v1 CronJob", "spec: {schedule: '@every 1s', concurrencyPolicy: Forbid, jobTemplate: {spec: {$JOB}}}", "jobs", "{.items[*].status.active}", "1"},
		{"ephemeral-volume-controller", "v1 Pod",
			"spec: {$POD, volumes: [{name: data, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}}}]}",
			"pvc/first-data", "{.metadata.name}", "first-data"},
		{"pv-protection-controller", "v1 PersistentVolume", "spec: {capacity: {storage: 1Mi}, accessModes: [ReadOnlyMany], hostPath: {path: /mnt}}", "pv/first", "{.status.phase}", "Available"},
		{"certificate-controller", "certificates.k8s.io/v1 CertificateSigningRequest",
			"spec: {request: $REQUEST, signerName: kubernetes.io/kube-apiserver-client, usages: [client auth]}", "csr/first", "{.status.certificate}", "LS0tLS1CRUdJTi"},
		{"validatingadmissionpolicy-status-controller", "admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy",
			"spec: {matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}]}, validations: [{expression: object.spec.replica > 1}]}",
			"validatingadmissionpolicy/first", "{.status.typeChecking}", "undefined field 'replica'"},
		{"resourcequota-controller", "v1 ResourceQuota", "spec: {hard: {count/statefulsets.apps: 5}}", "quota/first", "{.status.used}", `"1"`},
	} {
		version, kind, _ := strings.Cut(step.kind, " ")
		t.Run(kind, func(t *testing.T) {
			_, err := c.TryKubectl("", "get", "serviceaccount", "--namespace=kube-system", step.account)
			expectError(t, err, "not found")
			c.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: first}, %s}", version, kind, names.Replace(step.content)))
			if kind == "CertificateSigningRequest" {
				c.Kubectl(t, "certificate", "approve", "first")
			}
			harness.Eventually(t, step.object, func() error {
				got, err := c.TryKubectl("", "get", step.object, "--output=jsonpath="+step.path)
				return errors.Join(err, harness.Contains(got, step.want))
			})
			harness.Eventually(t, step.account, func() error {
				_, err := c.TryKubectl("", "get", "serviceaccount", "--namespace=kube-system", step.account)
				return err
			})
		})
	}
}
