package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

const (
	// A round takes this long, unless the machine is too slow.
	soakRound = time.Minute
	// podsInBatch are shared between the two nodes. A round has two batches.
	podsInBatch = 6
	// History, Events and upstream's caches take this long to fill.
	soakWarmUp = 20 * time.Minute
)

// TestSoak churns pods on a server and on an agent whose link flaps. Every round
// ends with the same objects, so whatever keeps growing has leaked.
func TestSoak(t *testing.T) {
	harness.Slow(t, "soak")
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SKERRY_SOAK"), "1h"))
	harness.Must(t, err)
	lan := harness.NewNetwork(t)
	server, edge := lan.NewHost(t, "server"), lan.NewHost(t, "edge")
	// At the usual rate, a profile is too coarse to show a small leak.
	server.Env = []string{"GODEBUG=memprofilerate=65536"}
	edge.Env = server.Env
	// By default Events would pile up for the whole hour, and hide a leak.
	c := harness.StartCluster(t, server, "--kube-apiserver-arg=event-ttl=5m", quickNotReady)
	c.AddAgent(t, edge)
	resident := runBehindService(t, c, harness.PodOn("edge", "resident", "serve"))
	c.RunPod(t, harness.PodOn("server", "neighbour", "serve"))
	run := edge.Call(t, resident)
	processes := slices.Concat(soakedProcesses(t, c.Host), soakedProcesses(t, edge))

	warmUp := min(soakWarmUp, length/3)
	var warm []soakSample
	for round, began := 1, time.Now(); time.Since(began) < length; round++ {
		end := time.Now().Add(soakRound)
		churnAndFlap(t, c, edge, round)
		time.Sleep(time.Until(end))
		if round%3 == 0 { // waiting in every round would halve the churn
			waitForCollection(t, c.Host)
			waitForCollection(t, edge)
		}
		expectSameRun(t, run, c.Call(t, resident))
		sample := takeSoakSample(t, processes, c.Host, edge)
		t.Logf("round %d, %s, %d pods\n%s", round, time.Since(began).Round(time.Second), 2*round*podsInBatch, sample)
		if time.Since(began) < warmUp {
			continue
		}
		if warm = append(warm, sample); len(warm) == 1 {
			saveProfiles(t, processes, "early")
		}
	}
	saveProfiles(t, processes, "late")
	if warmUp < soakWarmUp {
		t.Log("In less than an hour memory and disk have no time to settle: only counts are judged")
	}
	expectFlat(t, warm, warmUp == soakWarmUp)
}

// churnAndFlap replaces one batch of pods by another while the agent is cut off.
func churnAndFlap(t *testing.T, c *harness.Cluster, edge *harness.Host, round int) {
	first := createBatch(t, c, fmt.Sprintf("r%d-a", round))
	// This cut ends no connection.
	edge.Cut(t)
	time.Sleep(2 * time.Second)
	edge.LAN.Heal(t)
	useBatch(t, c, edge, first)

	// The cut leaves a stream open at both ends.
	following, abandon := context.WithCancel(t.Context())
	defer abandon()
	stream, err := c.Client.CoreV1().Pods(c.Namespace).GetLogs("resident", &corev1.PodLogOptions{Follow: true}).Stream(following)
	harness.Must(t, err)
	defer stream.Close()
	edge.Cut(t)
	deleteBatch(t, c, first)
	second := createBatch(t, c, fmt.Sprintf("r%d-b", round))
	time.Sleep(12 * time.Second) // it cannot know sooner, and asking is costly
	edge.WaitForLink(t, false)
	if round%3 == 0 {
		c.WaitForNode(t, edge.Name, "to be given up", func(node *corev1.Node) bool { return !harness.IsNodeReady(node) })
	}
	edge.LAN.Heal(t)
	c.WaitForNode(t, edge.Name, "to be ready", harness.IsNodeReady)
	useBatch(t, c, edge, second)
	deleteBatch(t, c, second)
	harness.Eventually(t, "only the two lasting pods to be left", func() error {
		pods, err := c.Client.CoreV1().Pods(c.Namespace).List(t.Context(), metav1.ListOptions{})
		if err == nil && len(pods.Items) != 2 {
			err = fmt.Errorf("there are %d", len(pods.Items))
		}
		return err
	})
}

// waitForCollection waits for the kubelet to remove dead pods, as it does once a minute.
func waitForCollection(t *testing.T, h *harness.Host) {
	harness.Eventually(t, "one sandbox to be left on "+h.Name, func() error {
		left, err := os.ReadDir(h.Path(dataDir + "/agent/containerd/io.containerd.grpc.v1.cri/sandboxes"))
		if err == nil && len(left) != 1 {
			err = fmt.Errorf("there are %d", len(left))
		}
		return err
	})
}

// createBatch makes pods, each with a Service, a ConfigMap and a Secret of its name.
func createBatch(t *testing.T, c *harness.Cluster, prefix string) (services []*corev1.Service) {
	for i := range podsInBatch {
		meta := metav1.ObjectMeta{Name: fmt.Sprint(prefix, i)}
		data := map[string]string{"NAME": meta.Name}
		_, err := c.Client.CoreV1().ConfigMaps(c.Namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: meta, Data: data}, metav1.CreateOptions{})
		harness.Must(t, err)
		_, err = c.Client.CoreV1().Secrets(c.Namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: meta, StringData: data}, metav1.CreateOptions{})
		harness.Must(t, err)
		pod := withVolume(withSecret(harness.Pod(meta.Name, "serve"), meta.Name), "config",
			corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: meta.Name}}})
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: []string{"server", "edge"}[i%2]}
		c.CreatePod(t, pod)
		services = append(services, expose(t, c, meta.Name, corev1.ServiceTypeClusterIP))
	}
	return services
}

// useBatch calls every pod and reads its log, and runs a command in one on each node.
func useBatch(t *testing.T, c *harness.Cluster, edge *harness.Host, services []*corev1.Service) {
	for i, service := range services {
		c.WaitForPod(t, service.Name, "to be ready", harness.IsReady)
		edge.Call(t, "http://"+service.Spec.ClusterIP)
		harness.Eventually(t, "the log of "+service.Name, func() error {
			log, err := c.Client.CoreV1().Pods(c.Namespace).GetLogs(service.Name, &corev1.PodLogOptions{}).DoRaw(t.Context())
			return cmp.Or(err, harness.Contains(string(log), "listening"))
		})
		if i < 2 {
			expectInPod(t, c, service.Name, service.Spec.ClusterIP, "lookup", service.Name+"."+c.Namespace)
		}
	}
}

func deleteBatch(t *testing.T, c *harness.Cluster, services []*corev1.Service) {
	core := c.Client.CoreV1()
	for _, service := range services {
		for _, remove := range []func(context.Context, string, metav1.DeleteOptions) error{
			core.Pods(c.Namespace).Delete, core.Services(c.Namespace).Delete, core.ConfigMaps(c.Namespace).Delete, core.Secrets(c.Namespace).Delete,
		} {
			harness.Must(t, remove(t.Context(), service.Name, metav1.DeleteOptions{}))
		}
	}
}
