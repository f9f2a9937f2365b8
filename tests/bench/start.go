package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

// A server is a subject that runs, with its web pod.
type server struct {
	*host
	subject
	lan        *lan
	client     kubernetes.Interface
	serviceURL string
	// took is the time from the first launch to the Service's answer.
	took time.Duration
}

func (t *trial) timeStarts(ctx context.Context, s subject) error {
	for range t.starts {
		err := withServer(ctx, s, func(srv *server) error {
			t.record(startTime, srv.took.Seconds())
			software, err := versions(ctx, srv.client)
			t.results.update(t.name, func(o *outcome) { o.Software = software })
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// withServer gives f the subject on a new host, and removes that afterwards.
func withServer(ctx context.Context, s subject, f func(*server) error) error {
	return withLAN(func(l *lan) error {
		srv, err := l.startServer(ctx, hostName, s)
		if err != nil {
			return err
		}
		return f(srv)
	})
}

// startServer returns once the Service has answered.
func (l *lan) startServer(ctx context.Context, name string, s subject) (srv *server, err error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	for _, path := range s.programs {
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("%w; `make bench` provides all but k3s", err)
		}
	}
	srv = &server{subject: s, lan: l}
	// Skerry's binary is every subject's kubectl.
	if srv.host, err = l.newHost(name, append([]string{harness.SkerryBinary()}, s.programs...)); err != nil {
		return nil, err
	}
	if err := errors.Join(s.install(ctx, srv.host), srv.sync(ctx)); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := s.start(ctx, srv.host); err != nil {
		return nil, err
	}
	if srv.client, err = srv.connect(ctx, s.kubeconfig); err != nil {
		return nil, err
	}
	srv.serviceURL, err = serveWebPod(ctx, srv.client, srv.host, harness.Pod("web", "serve"))
	srv.took = time.Since(began)
	return srv, err
}

// works guards figures, which would mean nothing of a cluster that has broken.
func (s *server) works(ctx context.Context) error {
	return errors.Join(s.client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(),
		callService(ctx, s.host, s.serviceURL, harness.Patience))
}

func (s *server) kubectl(ctx context.Context, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*harness.Patience)
	defer cancel()
	return s.run(ctx, harness.SkerryBinary(), append([]string{"kubectl", "--kubeconfig=" + s.kubeconfig}, args...)...)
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
