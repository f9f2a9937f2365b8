package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

// result is what was measured of one subject.
type result struct {
	name, version            string
	startSeconds             float64
	anonymousMiB, totalMiB   float64
	cpuPercent, kibPerMinute float64
}

func (m method) idleWindow() time.Duration { return m.settle / 2 }

// measure starts the subject on one new host after another, and lets the last idle.
func (m method) measure(ctx context.Context, s subject) (result, error) {
	r := result{name: s.name}
	var starts []time.Duration
	for len(starts) < m.starts {
		err := withHost(s.programs, func(h *host) error {
			if err := errors.Join(s.install(ctx, h), h.sync(ctx)); err != nil {
				return err
			}
			began := time.Now()
			client, url, err := startWithWebPod(ctx, s, h)
			if err != nil {
				return err
			}
			starts = append(starts, time.Since(began))
			log.Printf("%s: the Service answered after %.2f s", s.name, starts[len(starts)-1].Seconds())
			if len(starts) < m.starts {
				return nil
			}
			if r.version, err = versions(ctx, client); err != nil {
				return err
			}
			if err := m.letSettle(ctx, s.name); err != nil {
				return err
			}
			// The figures of a cluster that broke meanwhile would mean nothing.
			return errors.Join(m.measureIdle(ctx, h, &r), callService(ctx, h, url, harness.Patience))
		})
		if err != nil {
			return r, err
		}
	}
	r.startSeconds = medianSeconds(starts)
	return r, nil
}

func medianSeconds(times []time.Duration) float64 {
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]).Seconds() / 2
}

// startWithWebPod returns once a Service, at the returned URL, has answered.
func startWithWebPod(ctx context.Context, s subject, h *host) (client kubernetes.Interface, url string, err error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	if err := s.start(ctx, h); err != nil {
		return nil, "", err
	}
	if client, err = h.connect(ctx, s.kubeconfig); err != nil {
		return nil, "", err
	}
	url, err = serveWebPod(ctx, client, h, harness.Pod("web", "serve"))
	return client, url, err
}

// serveWebPod returns once the pod's Service, at the returned URL, has answered h.
func serveWebPod(ctx context.Context, client kubernetes.Interface, h *host, pod *corev1.Pod) (url string, err error) {
	service := &corev1.Service{ObjectMeta: pod.ObjectMeta, Spec: corev1.ServiceSpec{
		Selector: pod.Labels,
		Ports:    []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}},
	}}
	err = errors.Join(
		poll(ctx, "the Service to be accepted", func() error {
			made, err := client.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, service, metav1.CreateOptions{})
			if err == nil {
				url = "http://" + made.Spec.ClusterIP
			}
			return err
		}),
		poll(ctx, "the pod to be accepted", func() error {
			_, err := client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{})
			return err
		}),
		// Until the Service is programmed, attempts vanish instead of failing.
		poll(ctx, "the Service to answer", func() error { return callService(ctx, h, url, pollInterval) }),
	)
	return url, err
}

func callService(ctx context.Context, h *host, url string, dialTimeout time.Duration) error {
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return h.DialContext(ctx, network, address)
	}
	client := http.Client{Timeout: harness.Patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", url, resp.Status)
	}
	return errors.Join(err, resp.Body.Close())
}

func versions(ctx context.Context, client kubernetes.Interface) (string, error) {
	node, err := client.CoreV1().Nodes().Get(ctx, hostName, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return node.Status.NodeInfo.KubeletVersion + ", " + node.Status.NodeInfo.ContainerRuntimeVersion, nil
}

func (m method) letSettle(ctx context.Context, name string) error {
	log.Printf("%s: idling for %v", name, m.settle+m.idleWindow())
	return sleep(ctx, m.settle)
}

func (m method) measureIdle(ctx context.Context, h *host, r *result) error {
	first, err := readUsage(ctx, h)
	if err != nil {
		return err
	}
	if err := sleep(ctx, m.idleWindow()); err != nil {
		return err
	}
	last, err := readUsage(ctx, h)
	if err != nil {
		return err
	}
	window := last.at.Sub(first.at)
	r.anonymousMiB, r.totalMiB = float64(first.anonymousKiB)/1024, float64(first.totalKiB)/1024
	r.cpuPercent = 100 * (last.cpu - first.cpu).Seconds() / window.Seconds()
	r.kibPerMinute = float64(last.bytesWritten-first.bytesWritten) / 1024 / window.Minutes()
	return nil
}
