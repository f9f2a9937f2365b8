package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"skerry/internal/paths"
	"skerry/tests/harness"
)

const outpostObjects = `
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/disk}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [edge]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: disk}
spec:
  storageClassName: ""
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Mi}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: green}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {PASSWORD: first-password}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec:
  template:
    metadata: {labels: {app: once}}
    spec:
      nodeName: edge
      restartPolicy: Never
      containers: [{name: main, image: "` + harness.Image + `"}]
`

const tokenInPod = "/var/run/secrets/kubernetes.io/serviceaccount/token"

// outpost is an agent, and a neighbour that stays in its reach. Pod "web" has
// its image from the server's side, and pod "nearby" from the neighbour.
type outpost struct {
	*harness.Cluster
	edge, neighbour *harness.Host
	registry        *testRegistry // the neighbour's
	web, nearby     *corev1.Pod
	service         *corev1.Service
	jobPod, token   string
}

func TestOfflineAgent(t *testing.T) {
	t.Parallel()
	o := newOutpost(t)
	o.LAN.Partition(t, []*harness.Host{o.edge}, []*harness.Host{o.Host})

	step(t, "a Job finishes before the cut is noticed", func(t *testing.T) {
		o.edge.Run(t, "skerry", "crictl", "stop", "--timeout=30", waitForContainers(t, o.edge, o.jobPod, 1)[0])
		waitForLocalView(t, o.edge, o.jobPod, ".status.phase", "Succeeded")
	})
	address := o.edge.IP
	for _, boot := range []struct {
		name    string
		prepare func(*testing.T)
	}{
		{"as it was", func(*testing.T) {}},
		{"with a new address", func(t *testing.T) { moveHost(t, o.edge, "192.0.2.77") }},
		{"with no address", func(t *testing.T) { o.edge.Run(t, "ip", "address", "flush", "dev", "eth0"); o.edge.IP = "" }},
		{"with expired certificates", func(t *testing.T) { redateLeaves(t, o.Host, o.edge, nodeCertificates(), time.Now().AddDate(0, -1, 0)) }},
	} {
		step(t, "boots "+boot.name, func(t *testing.T) {
			cutPowerAndBoot(t, o.edge)
			o.edge.IP = address
			boot.prepare(t)
			o.startAndExpectPods(t)
		})
	}
	step(t, "on site", o.checkOnSite)
	step(t, "the hub needs its token", o.checkHubNeedsToken)
	step(t, "probes go on", o.checkProbes)
	step(t, "a registry's refusal still fails", o.checkRefusal)
	step(t, "reconnect", o.checkReconnect)
}

func newOutpost(t *testing.T) *outpost {
	c := harness.StartCluster(t, harness.NewHost(t), quickNotReady, "--offline-grace=forever")
	o := &outpost{Cluster: c, edge: c.LAN.NewHost(t, "edge"), neighbour: c.LAN.NewHost(t, "neighbour")}
	distant := startRegistry(t, c.Host, "pod")
	o.registry = startRegistry(t, o.neighbour, "pod")
	o.edge.WriteFile(t, "/etc/skerry/ca.pem", distant.ca+o.registry.ca, 0o644)
	o.edge.WriteFile(t, "/etc/skerry/registries.yaml", `configs: {"*": {tls: {ca_file: ca.pem}}}`, 0o600)
	o.edge.WriteFile(t, "/var/disk/file", "kept on disk", 0o644)
	o.edge.AddWorkloadImages(t)
	o.edge.Sync(t)
	c.Apply(t, outpostObjects)
	c.AddAgent(t, o.edge)

	latestFrom := func(r *testRegistry, name string) *corev1.Pod {
		r.push(t, name+":latest", workloadImage(t, name))
		c.Kubectl(t, "create", "secret", "docker-registry", name, "--docker-server="+r.host, "--docker-username=pod", "--docker-password=pod-secret")
		pod := harness.PodOn("edge", name, "serve")
		pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: name}}
		pod.Spec.Containers[0].Image = r.host + "/" + name + ":latest"
		return pod
	}
	probe := func(name string) *corev1.Probe {
		return &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Path: "/probe/" + name, Port: intstr.FromInt32(8080)},
		}}
	}
	web := withSecret(latestFrom(distant, "web"), "login")
	withVolume(web, "settings", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}})
	withVolume(web, "disk", corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}})
	web.Spec.Containers[0].LivenessProbe, web.Spec.Containers[0].ReadinessProbe = probe("live"), probe("ready")
	o.service = expose(t, c, "web", corev1.ServiceTypeNodePort)
	// The first address goes to a pod that leaves, so that addresses handed out afresh would differ.
	c.RunPod(t, harness.PodOn("edge", "deleted", "serve"))
	for _, pod := range []*corev1.Pod{web, latestFrom(o.registry, "nearby"), harness.PodOn("edge", "changed", "serve"), harness.PodOn("edge", "doomed", "serve")} {
		c.CreatePod(t, pod)
	}
	o.web, o.nearby = c.WaitForPod(t, "web", "to be ready", harness.IsReady), c.WaitForPod(t, "nearby", "to be ready", harness.IsReady)
	o.jobPod = c.Kubectl(t, "get", "pods", "--selector=app=once", "--output=jsonpath={.items[0].metadata.name}")
	for _, pod := range []string{"changed", "doomed", o.jobPod} {
		c.WaitForPod(t, pod, "to be ready", harness.IsReady)
	}
	o.token = expectOnSite(t, o.edge, "web", "eyJ", "cat", tokenInPod)
	o.edge.Call(t, o.serviceURL())
	c.Kubectl(t, "delete", "pod", "deleted")
	waitForCache(t, o.edge, map[string]int{"pods": 5})
	return o
}

func (o *outpost) serviceURL() string { return httpURL(o.service.Spec.ClusterIP, 80) }

func (o *outpost) startAndExpectPods(t *testing.T) {
	began := time.Now()
	agent := o.edge.StartAgent(t)
	agent.Process.WaitForLog(t, harness.ReadyLine)
	for _, pod := range []*corev1.Pod{o.web, o.nearby} {
		waitForContainers(t, o.edge, pod.Name, 1)
		if reply := o.edge.Call(t, podURL(pod)); reply.Hostname != pod.Name || reply.Version != pod.Name {
			t.Errorf("the address of pod %s is answered by %+v", pod.Name, reply)
		}
	}
	expectOnSite(t, o.edge, "nearby", `"hostname":"web"`, "get", "http://web")
	t.Logf("a Service answered by name after %v", time.Since(began))
	if o.edge.IP != "" {
		o.neighbour.Call(t, httpURL(o.edge.IP, o.service.Spec.Ports[0].NodePort))
	}
	expectOnSite(t, o.edge, "web", "first-password", "env", "PASSWORD")
	for file, text := range map[string]string{"/secret/PASSWORD": "first-password", "/settings/colour": "green", "/disk/file": "kept on disk", tokenInPod: o.token} {
		expectOnSite(t, o.edge, "web", text, "cat", file)
	}
	for _, pod := range []string{"deleted", o.jobPod} {
		if ids := runningContainers(t, o.edge, pod); len(ids) > 0 {
			t.Errorf("pod %s came back", pod)
		}
	}
}

func (o *outpost) checkOnSite(t *testing.T) {
	harness.Eventually(t, "status to say since when, why, and what the cache holds", func() error {
		out, _ := o.edge.Try("skerry", "status") // it exits with 1 while offline
		return harness.Contains(out, "not connected since "+time.Now().Format("2006-"), "cannot reach the server at "+o.IP, "5 pods, 3 secrets, 2 configmaps")
	})
	kubectl := func(args string) string { return o.edge.Run(t, "sh", "-c", "skerry kubectl "+args+" 2>&1") }
	expectText(t, kubectl("get pods --output=wide"), "local view", "Running", "Completed", o.web.Status.PodIP)
	expectText(t, kubectl("logs web"), "local view", "listening on")
	for _, write := range []string{"delete pod web", "label pod web a=b", "apply --filename=-", "scale deployment web --replicas=0", "run new --image=new", "exec web -- /workload"} {
		_, err := o.edge.Try("skerry", append([]string{"kubectl"}, strings.Fields(write)...)...)
		expectError(t, err, "needs a server")
	}
}

func (o *outpost) checkHubNeedsToken(t *testing.T) {
	for _, file := range []string{paths.Run + "/agent/node.kubeconfig", paths.LocalKubeconfig} {
		expectText(t, o.edge.Run(t, "stat", "--format=%a %u", file), "600 0")
		config, err := clientcmd.RESTConfigFromKubeConfig([]byte(o.edge.ReadFile(t, file)))
		harness.Must(t, err)
		config.Dial, config.Timeout = o.edge.DialContext, harness.Patience
		for token, want := range map[string]int{config.BearerToken: http.StatusOK, "": http.StatusUnauthorized, "wrong": http.StatusUnauthorized} {
			config.BearerToken = token
			client, err := rest.HTTPClientFor(config)
			harness.Must(t, err)
			resp, err := client.Get(config.Host + "/api/v1/namespaces/default/pods/web")
			harness.Must(t, err)
			harness.Must(t, resp.Body.Close())
			if resp.StatusCode != want {
				t.Errorf("%s with a token of %d bytes gave %s, want %d", file, len(token), resp.Status, want)
			}
		}
	}
}

func (o *outpost) checkProbes(t *testing.T) {
	tell := func(what string) {
		_, err := o.edge.Get(podURL(o.web) + "/probe/" + what)
		harness.Must(t, err)
	}
	first := o.edge.Call(t, o.serviceURL())
	tell("ready/fail")
	waitForSilence(t, o.edge, o.serviceURL())
	tell("ready/pass")
	expectSameRun(t, first, o.edge.Call(t, o.serviceURL()))
	tell("live/fail")
	harness.Eventually(t, "the container to restart", func() error {
		if reply := o.edge.Call(t, o.serviceURL()); reply.Started.Equal(first.Started) {
			return fmt.Errorf("it has run since %v", reply.Started)
		}
		return nil
	})
}

func (o *outpost) checkRefusal(t *testing.T) {
	tag, err := name.NewTag(o.registry.backDoor.Listener.Addr().String() + "/nearby:latest")
	harness.Must(t, err)
	harness.Must(t, remote.Delete(tag, remote.WithContext(t.Context())))
	o.edge.Run(t, "skerry", "crictl", "stop", waitForContainers(t, o.edge, "nearby", 1)[0])
	waitForLocalView(t, o.edge, "nearby", ".status.containerStatuses[0].state.waiting.message", "not found")
}

func (o *outpost) checkReconnect(t *testing.T) {
	o.WaitForNode(t, "edge", "to be missed", func(node *corev1.Node) bool { return !harness.IsNodeReady(node) })
	o.WaitForPod(t, "web", "to be marked unready", func(pod *corev1.Pod) bool { return !harness.IsReady(pod) })
	before := o.edge.Call(t, podURL(o.web))
	restarts := o.edge.Run(t, "skerry", "kubectl", "get", "pod", "web", "--output=jsonpath={.status.containerStatuses[0].restartCount}")
	o.Kubectl(t, "patch", "secret", "login", "--patch", `{"stringData":{"PASSWORD":"second-password"}}`)
	o.Kubectl(t, "set", "image", "pod/changed", "main="+harness.ImageV2)
	o.Kubectl(t, "delete", "pod/doomed", "service/web", "--wait=false")
	o.Kubectl(t, "create", "secret", "generic", "new", "--from-literal=KEY=new-key")
	o.CreatePod(t, withSecret(harness.PodOn("edge", "new", "serve"), "new"))
	newURL := httpURL(expose(t, o.Cluster, "new", corev1.ServiceTypeClusterIP).Spec.ClusterIP, 80)
	changed := o.WaitForPod(t, "changed", "to exist", func(*corev1.Pod) bool { return true })

	o.LAN.Heal(t)
	healed := time.Now()
	done := func(what string) {
		t.Logf("%s within %v of the heal", what, time.Since(healed).Round(100*time.Millisecond))
	}
	o.edge.WaitForLink(t, true)
	done("connected")
	expectOnSite(t, o.edge, "web", "second-password", "cat", "/secret/PASSWORD")
	done("a changed Secret was mounted")
	waitForContainers(t, o.edge, "doomed", 0)
	done("a deleted pod stopped")
	o.WaitForNode(t, "edge", "to be ready", harness.IsNodeReady)
	o.WaitForPod(t, "web", "to have its status", func(pod *corev1.Pod) bool {
		return harness.IsReady(pod) && fmt.Sprint(pod.Status.ContainerStatuses[0].RestartCount) == restarts
	})
	done("status caught up")
	harness.Eventually(t, "the changed pod's new image", func() error {
		return harness.Contains(o.edge.Call(t, podURL(changed)).Version, "v2")
	})
	done("a changed pod ran")
	expectOnSite(t, o.edge, "new", "new-key", "env", "KEY")
	done("a new pod ran")
	o.edge.Call(t, newURL)
	done("a new Service answered")
	waitForSilence(t, o.neighbour, httpURL(o.edge.IP, o.service.Spec.Ports[0].NodePort))
	done("a deleted Service was gone")

	o.Kubectl(t, "wait", "--for=condition=Complete", "job/once", "--timeout=100s")
	o.Kubectl(t, "wait", "--for=delete", "pod/doomed", "--timeout=100s")
	pods, err := o.Client.CoreV1().Pods(o.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=once"})
	harness.Must(t, err)
	if len(pods.Items) != 1 {
		t.Errorf("the Job had %d pods", len(pods.Items))
	}
	if slices.ContainsFunc(nodeCertificates(), func(file string) bool { return readCertificate(t, o.edge, file).NotAfter.Before(time.Now()) }) {
		t.Error("a certificate is still expired")
	}
	// The server checks the kubelet's certificate, and the pod's token.
	expectInPod(t, o.Cluster, "web", "APIVersions", "api", "kubernetes.default", "/api")
	expectSameRun(t, before, o.edge.Call(t, podURL(o.web)))
}
