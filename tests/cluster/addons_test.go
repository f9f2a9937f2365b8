package cluster

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"testing"
	"testing/fstest"

	"skerry/tests/harness"
)

const appManifest = `apiVersion: v1
kind: Pod
metadata: {name: app, labels: {app: app}}
spec:
  containers:
    - name: main
      image: %s
      args: [serve]
      volumeMounts: [{name: data, mountPath: /data}]
  securityContext: {runAsUser: 1000}
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Service
metadata: {name: app}
spec: {type: LoadBalancer, selector: {app: app}, ports: [{port: 8000, targetPort: 8080}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app}
spec: {defaultBackend: {service: {name: app, port: {number: 8000}}}}
`

// TestAnAppGetsAllItNeeds tries each add-on once, on a server with no flags and
// no image but the app's. `make test-addons` goes into each.
func TestAnAppGetsAllItNeeds(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	outside := h.LAN.NewHost(t, "outside")
	h.WriteFile(t, dataDir+"/server/manifests/app.yaml", fmt.Sprintf(appManifest, harness.Image), 0o600)
	c := harness.StartCluster(t, h)
	c.CreatePod(t, harness.Pod("client", "serve"))
	app := c.WaitForPod(t, "app", "to be ready", harness.IsReady)
	c.WaitForPod(t, "client", "to be ready", harness.IsReady)

	t.Run("storage", func(t *testing.T) {
		_, err := c.Exec("app", "write", "/data/note", "kept")
		harness.Must(t, err)
		volume := c.Kubectl(t, "get", "pvc", "data", "--output=jsonpath={.spec.volumeName}")
		expectText(t, h.ReadFile(t, dataDir+"/storage/"+volume+"_default_data/note"), "kept")
	})
	t.Run("load balancer", func(t *testing.T) {
		awaitKubectl(t, c, h.IP, "get", "service", "app", "--output=jsonpath={.status.loadBalancer}")
		expectText(t, outside.Call(t, "http://"+h.IP+":8000").Hostname, "app")
	})
	t.Run("ingress", func(t *testing.T) {
		awaitKubectl(t, c, h.IP, "get", "ingress", "app", "--output=jsonpath={.status.loadBalancer}")
		expectText(t, outside.Call(t, "http://"+h.IP).Hostname, "app")
	})
	t.Run("network policy", func(t *testing.T) {
		c.CallFromPod(t, "client", podURL(app))
		c.Apply(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {matchLabels: {app: app}}}}")
		harness.Eventually(t, "the app to be closed", func() error {
			if _, err := c.Exec("client", "get", podURL(app)); err == nil {
				return errors.New("it still answers")
			}
			return nil
		})
		expectText(t, c.CallFromPod(t, "app", "http://"+c.Kubectl(t, "get", "pod", "client", "--output=jsonpath={.status.podIP}")+":8080").Hostname, "client")
	})
	t.Run("helm", func(t *testing.T) {
		c.Apply(t, fmt.Sprintf("{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: greeting}, spec: {set: {word: hello}, chartContent: %s}}", tinyChart(t)))
		awaitKubectl(t, c, "hello", "get", "configmap", "greeting", "--output=jsonpath={.data.word}")
		awaitKubectl(t, c, "Deployed", "get", "helmchart", "greeting")
	})
	t.Run("metrics", func(t *testing.T) {
		awaitKubectl(t, c, "server", "top", "node")
		awaitKubectl(t, c, "app", "top", "pod")
	})
	waitUntilHealthy(t, h)
}

// tinyChart is one that makes a ConfigMap from the value word, in base64.
func tinyChart(t *testing.T) string {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	harness.Must(t, archive.AddFS(fstest.MapFS{
		"tiny/Chart.yaml":         {Data: []byte("{apiVersion: v2, name: tiny, version: 1.0.0}")},
		"tiny/templates/map.yaml": {Data: []byte("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\ndata:\n  word: {{ .Values.word }}\n")},
	}))
	harness.Must(t, errors.Join(archive.Close(), zipped.Close()))
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}
