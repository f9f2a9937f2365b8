package cluster

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"skerry/tests/harness"
)

// checkPrometheus follows docs/tools.md and docs/access.md.
func (s toolSite) checkPrometheus(t *testing.T) {
	s.serveImages(t, "prometheus")
	recipes := recipesIn(toolFile(t, "docs/tools.md"))
	s.Apply(t, strings.ReplaceAll(accessRecipes(t)["prometheus-rbac.yaml"], "namespace: monitoring", "namespace: "+s.Namespace))
	s.WriteFile(t, "/tmp/prometheus.yml", recipes["prometheus.yml"]+"global: {scrape_interval: 10s}\n", 0o644)
	s.Kubectl(t, "create", "configmap", "prometheus", "--from-file=/tmp/prometheus.yml", "--from-file="+serverTLSDir+"node-ca.crt")
	s.deploy(t, "prometheus.yaml")
	api := "http://" + s.WaitForPod(t, "prometheus", "to be ready", harness.IsReady).Status.PodIP + ":9090/api/v1/"

	for query, want := range map[string]int{
		`up == 1`: 6,
		`count(apiserver_request_total{job="apiserver"})`:                                    1,
		`kubelet_running_pods{job="kubelet", instance="edge"} > 0`:                           1,
		`skerry_link_connected{job="kubelet"} == 1`:                                          2,
		`count by (instance) (kubeproxy_sync_proxy_rules_last_timestamp_seconds > 0)`:        2,
		`container_memory_working_set_bytes{pod="prometheus", container="prometheus"} > 1e6`: 1,
		`prometheus_build_info{job="pods"}`:                                                  1,
	} {
		harness.Eventually(t, query, func() error {
			body, err := s.edge.Get(api + "query?query=" + url.QueryEscape(query))
			if err != nil {
				return err
			}
			var reply struct{ Data struct{ Result []any } }
			if err := json.Unmarshal([]byte(body), &reply); err != nil || len(reply.Data.Result) == want {
				return err
			}
			return fmt.Errorf("want %d series in %s", want, body)
		})
	}
	s.Kubectl(t, "delete", "pod/prometheus")
}
