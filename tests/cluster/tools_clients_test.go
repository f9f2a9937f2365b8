package cluster

import (
	"errors"
	"strings"
	"testing"

	"skerry/tests/harness"
)

// install puts a client on the laptop, and returns what runs it in the namespace.
func (s toolSite) install(t *testing.T, name, path string) func(args ...string) string {
	s.laptop.WriteFile(t, "/usr/local/bin/"+name, toolFile(t, path), 0o755)
	return func(args ...string) string {
		t.Helper()
		return s.laptop.Run(t, name, append([]string{"--namespace=" + s.Namespace}, args...)...)
	}
}

func (s toolSite) checkKubectl(t *testing.T) {
	kubectl := s.install(t, "kubectl", toolsDir+"bin/kubectl")
	versions := kubectl("version")
	t.Log(versions)
	expectText(t, versions, "+skerry")
	expectText(t, kubectl("api-resources"), "deployments", "metrics.k8s.io")
	expectText(t, kubectl("explain", "deployment.spec.replicas"), "Number of desired pods")

	manifest := kubectl("create", "deployment", "web", "--image="+harness.Image, "--dry-run=client", "--output=yaml")
	s.laptop.WriteFile(t, "/tmp/web.yaml", manifest, 0o644)
	kubectl("apply", "--filename=/tmp/web.yaml")
	kubectl("rollout", "status", "deployment/web")
	s.laptop.WriteFile(t, "/tmp/web.yaml", strings.Replace(manifest, harness.Image, harness.ImageV2, 1), 0o644)
	_, err := s.laptop.Try("kubectl", "--namespace="+s.Namespace, "diff", "--filename=/tmp/web.yaml")
	expectError(t, err, "+      - image: "+harness.ImageV2)

	s.laptop.Start(t, "kubectl", "--namespace="+s.Namespace, "port-forward", "deployment/web", "18080:8080")
	pod := s.laptop.Call(t, "http://127.0.0.1:18080").Hostname
	expectText(t, kubectl("get", "--raw=/api/v1/namespaces/"+s.Namespace+"/pods/"+pod+":8080/proxy/"), pod)
	expectText(t, kubectl("exec", pod, "--", "/workload", "env", "WORKLOAD_VERSION"), "v1")
	harness.Eventually(t, "the pod's usage", func() error {
		out, err := s.laptop.Try("kubectl", "--namespace="+s.Namespace, "top", "pod")
		return errors.Join(err, harness.Contains(out, pod))
	})

	// The pod's own image has no tar, which cp needs.
	kubectl("debug", pod, "--image=busybox", "--container=shell", "--target=workload", "--profile=general", "--", "sh", "-c", "ps; exec sleep 1000")
	awaitKubectl(t, s.Cluster, "/workload serve", "logs", pod, "--container=shell")
	expectText(t, kubectl("logs", pod, "--container=shell"), "/workload serve")
	kubectl("cp", "/tmp/web.yaml", pod+":/tmp/copy", "--container=shell")
	kubectl("cp", pod+":/tmp/copy", "/tmp/back.yaml", "--container=shell")
	expectText(t, s.laptop.ReadFile(t, "/tmp/back.yaml"), s.laptop.ReadFile(t, "/tmp/web.yaml"))

	defer kubectl("uncordon", "edge")
	expectText(t, kubectl("drain", "edge", "--grace-period=1"), "pod/"+pod+" evicted")
	kubectl("delete", "--filename=/tmp/web.yaml")
}

// checkHelm takes the chart that `helm create` writes through its whole life.
func (s toolSite) checkHelm(t *testing.T) {
	helm := s.install(t, "helm", ".cache/helm/bin/helm")
	t.Log(helm("version", "--short"))
	serves := func(version string) {
		t.Helper()
		url := "http://" + s.Kubectl(t, "get", "service", "web", "--output=jsonpath={.spec.clusterIP}") + ":8080"
		harness.Eventually(t, "the release to serve "+version, func() error {
			reply, err := harness.ParseReply(s.edge.Get(url))
			return errors.Join(err, harness.Contains(reply.Version, version))
		})
	}
	helm("create", "/tmp/web")
	helm("install", "web", "/tmp/web", "--wait", "--set=image.repository=images.test/workload,image.tag=v1,service.port=8080")
	serves("v1")
	expectText(t, helm("test", "web"), "Succeeded")
	helm("upgrade", "web", "/tmp/web", "--wait", "--reuse-values", "--set=image.tag=v2")
	serves("v2")
	helm("rollback", "web", "1", "--wait")
	serves("v1")
	expectText(t, helm("history", "web"), "Rollback to 1")
	helm("uninstall", "web", "--wait")
	if left := s.Kubectl(t, "get", "deployments,services,secrets", "--output=name"); left != "" {
		t.Errorf("the release left:\n%s", left)
	}
}
