package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skerry/tests/harness"
)

// chaos makes its choices from the seed alone, so a seed repeats its steps,
// though not their timing.
type chaos struct {
	*harness.Cluster
	random *rand.Rand
	hosts  []*harness.Host // the server's is first
	// Each app is a pod, a Secret and a Service of one name.
	apps     []string
	made     int
	services map[string]string // the address of each app's Service, if it has one
	retired  []string          // the addresses of deleted Services
}

func TestLinksAndPowerFailAtRandom(t *testing.T) {
	harness.Slow(t, "links")
	t.Parallel()
	seed := robustnessSeed(t)

	c := harness.StartCluster(t, harness.NewHost(t), "--offline-grace=forever")
	x := &chaos{Cluster: c, random: rand.New(rand.NewPCG(seed, 0)), hosts: []*harness.Host{c.Host}, services: map[string]string{}}
	for _, name := range []string{"east", "west"} {
		x.hosts = append(x.hosts, c.AddAgent(t, c.LAN.NewHost(t, name)).Host)
	}
	for _, h := range x.hosts {
		x.addAppOn(t, h)
		h.Sync(t) // the test's own files, such as the images
	}
	x.expectConvergence(t)

	faults := []func(*testing.T){x.cut, x.partition, x.heal, x.cutPower, x.cutPower}
	edits := []func(*testing.T){x.addApp, x.deleteApp, x.changeImage, x.changeSecret, x.toggleService}
	for range 2 {
		for range 8 {
			pick(x, faults)(t)
			for range 2 {
				pick(x, edits)(t)
				time.Sleep(time.Duration(x.random.IntN(3000)) * time.Millisecond)
			}
		}
		x.heal(t)
		x.expectConvergence(t)
	}
}

func pick[T any](x *chaos, from []T) T { return from[x.random.IntN(len(from))] }

func (x *chaos) cut(t *testing.T) {
	h := pick(x, x.hosts)
	t.Log("cut off", h.Name)
	h.Cut(t)
}

func (x *chaos) partition(t *testing.T) {
	order := x.random.Perm(len(x.hosts))
	a, b := x.hosts[order[0]], x.hosts[order[1]]
	t.Log("part", a.Name, "from", b.Name)
	x.LAN.Partition(t, []*harness.Host{a}, []*harness.Host{b})
}

func (x *chaos) heal(t *testing.T) {
	t.Log("heal the network")
	x.LAN.Heal(t)
}

func (x *chaos) cutPower(t *testing.T) {
	h := pick(x, x.hosts)
	t.Log("cut the power of", h.Name)
	harness.Must(t, h.PowerCut())
	if h != x.Host {
		bootAgent(t, h)
		return
	}
	harness.Must(t, h.Boot())
	x.Cluster = harness.StartCluster(t, h, "--offline-grace=forever") // edits need it
}

func (x *chaos) addApp(t *testing.T) { x.addAppOn(t, pick(x, x.hosts)) }

func (x *chaos) addAppOn(t *testing.T, h *harness.Host) {
	x.made++
	app := fmt.Sprint("app-", x.made)
	t.Log("add", app, "on", h.Name)
	x.apps = append(x.apps, app)
	x.Kubectl(t, "create", "secret", "generic", app, "--from-literal=value=first")
	pod := harness.PodOn(h.Name, app, "serve")
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "secret", MountPath: "/secret"}}
	pod.Spec.Volumes = []corev1.Volume{{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: app}}}}
	x.CreatePod(t, pod)
	x.addService(t, app)
}

func (x *chaos) deleteApp(t *testing.T) {
	if len(x.apps) == 1 {
		x.addApp(t) // the other edits need one
	}
	app := pick(x, x.apps)
	force := x.random.IntN(2) == 0
	t.Log("delete", app, "with force:", force)
	x.apps = slices.DeleteFunc(x.apps, func(other string) bool { return other == app })
	x.Kubectl(t, "delete", "pod,secret", app, "--wait=false", fmt.Sprint("--force=", force))
	x.deleteService(t, app)
}

func (x *chaos) changeImage(t *testing.T) {
	app, image := pick(x, x.apps), pick(x, []string{harness.Image, harness.ImageV2})
	t.Log("give", app, "the image", image)
	x.Kubectl(t, "set", "image", "pod/"+app, "main="+image)
}

func (x *chaos) changeSecret(t *testing.T) {
	app := pick(x, x.apps)
	t.Log("change the Secret of", app)
	x.Kubectl(t, "patch", "secret", app, "--patch", fmt.Sprintf(`{"stringData":{"value":"%d"}}`, x.random.Uint32()))
}

func (x *chaos) toggleService(t *testing.T) {
	app := pick(x, x.apps)
	t.Log("add or delete the Service of", app)
	if x.services[app] == "" {
		x.addService(t, app)
	} else {
		x.deleteService(t, app)
	}
}

func (x *chaos) addService(t *testing.T, app string) {
	address := expose(t, x.Cluster, app, corev1.ServiceTypeClusterIP).Spec.ClusterIP
	x.services[app] = address
	x.retired = slices.DeleteFunc(x.retired, func(old string) bool { return old == address })
}

func (x *chaos) deleteService(t *testing.T, app string) {
	if address := x.services[app]; address != "" {
		x.Kubectl(t, "delete", "service", app)
		x.retired = append(x.retired, address)
		delete(x.services, app)
	}
}

func (x *chaos) expectConvergence(t *testing.T) {
	t.Helper()
	began := time.Now()
	harness.Eventually(t, "every node to match the API", func() error {
		pods, err := x.Client.CoreV1().Pods(x.Namespace).List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		if len(pods.Items) != len(x.apps) {
			return fmt.Errorf("the API has %d pods, want %v", len(pods.Items), x.apps)
		}
		for _, pod := range pods.Items {
			if err := x.checkPod(t, &pod); err != nil {
				return fmt.Errorf("pod %s on %s: %w", pod.Name, pod.Spec.NodeName, err)
			}
		}
		for _, h := range x.hosts {
			if err := errors.Join(x.checkContainers(h, pods.Items), x.checkServices(h)); err != nil {
				return fmt.Errorf("node %s: %w", h.Name, err)
			}
		}
		return nil
	})
	t.Logf("converged after %s", since(began))
}

// checkPod compares a pod's status, image and mounted Secret with the API's.
func (x *chaos) checkPod(t *testing.T, pod *corev1.Pod) error {
	if !harness.IsReady(pod) {
		return fmt.Errorf("it is not ready: %+v", pod.Status)
	}
	reply, err := harness.ParseReply(x.Get(podURL(pod)))
	if err != nil {
		return err
	}
	if image := pod.Spec.Containers[0].Image; reply.Hostname != pod.Name || !strings.HasSuffix(image, ":"+reply.Version) {
		return fmt.Errorf("its image is %s, but its address answers %+v", image, reply)
	}
	secret, err := x.Client.CoreV1().Secrets(x.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	mounted, err := x.Exec(pod.Name, "cat", "/secret/value")
	if want := string(secret.Data["value"]); err == nil && mounted != want {
		err = fmt.Errorf("its Secret is %q, want %q", mounted, want)
	}
	return err
}

// checkContainers wants one running container for each of the node's pods, and no other.
func (x *chaos) checkContainers(h *harness.Host, pods []corev1.Pod) error {
	out, err := h.Try("skerry", "crictl", "ps", "--output=json", "--label=io.kubernetes.pod.namespace="+x.Namespace)
	if err != nil {
		return err
	}
	var list struct {
		Containers []struct{ Labels map[string]string }
	}
	if err := json.Unmarshal([]byte(out), &list); err != nil {
		return err
	}
	var running, want []string
	for _, container := range list.Containers {
		running = append(running, container.Labels["io.kubernetes.pod.name"])
	}
	for _, pod := range pods {
		if pod.Spec.NodeName == h.Name {
			want = append(want, pod.Name)
		}
	}
	slices.Sort(running) // as the API's list is
	if !slices.Equal(running, want) {
		return fmt.Errorf("it runs %v, want %v", running, want)
	}
	return nil
}

func (x *chaos) checkServices(h *harness.Host) error {
	for app, address := range x.services {
		if reply, err := harness.ParseReply(h.Get("http://" + address)); err != nil || reply.Hostname != app {
			return fmt.Errorf("the Service of %s answers %+v: %w", app, reply, err)
		}
	}
	rules, err := h.Try("nft", "list", "ruleset")
	words := strings.FieldsFunc(rules, func(r rune) bool { return !strings.ContainsRune("0123456789.", r) })
	for _, address := range x.services {
		if !slices.Contains(words, address) {
			return errors.Join(err, fmt.Errorf("it has no rule for the Service at %s", address))
		}
	}
	for _, address := range x.retired {
		if slices.Contains(words, address) {
			return fmt.Errorf("it still has a rule for the deleted Service at %s", address)
		}
	}
	return err
}
