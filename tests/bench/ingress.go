package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

const ingressConnections = 32

func (t *trial) timeIngress(ctx context.Context) error {
	traefik := absolute(".cache/traefik")
	s := skerry(harness.SkerryBinary())
	s.programs = append(s.programs, traefik)
	return withLAN(func(l *lan) error {
		srv, err := l.startServer(ctx, hostName, s)
		if err != nil {
			return err
		}
		caller, err := l.newHost("caller", nil)
		if err != nil {
			return err
		}
		return t.compareProxies(ctx, srv.client, srv.host, caller, traefik+"/bin/traefik")
	})
}

// compareProxies has the ingress and Traefik take turns in front of the same pod.
func (t *trial) compareProxies(ctx context.Context, client kubernetes.Interface, server, caller *host, traefik string) error {
	pod, err := client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, "web", metav1.GetOptions{})
	if err != nil {
		return err
	}
	_, err = client.NetworkingV1().Ingresses(pod.Namespace).Create(ctx, &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: networkingv1.IngressSpec{DefaultBackend: &networkingv1.IngressBackend{
			Service: &networkingv1.IngressServiceBackend{Name: "web", Port: networkingv1.ServiceBackendPort{Number: 80}},
		}},
	}, metav1.CreateOptions{})
	routes := fmt.Sprintf("http:\n  routers: {web: {rule: 'PathPrefix(`/`)', service: web}}\n  services: {web: {loadBalancer: {servers: [{url: 'http://%s:8080'}]}}}\n", pod.Status.PodIP)
	if err := errors.Join(err, server.writeFile("/etc/routes.yaml", routes), server.launch(traefik,
		"--entrypoints.web.address=:8000", "--providers.file.filename=/etc/routes.yaml", "--global.checknewversion=false")); err != nil {
		return err
	}
	for range t.rounds {
		ours, errOurs := loadURL(ctx, caller, fmt.Sprintf("http://%s/", server.ip))
		theirs, errTheirs := loadURL(ctx, caller, fmt.Sprintf("http://%s:8000/", server.ip))
		if err := errors.Join(errOurs, errTheirs); err != nil {
			return err
		}
		t.record(ingressRate, ours.perSecond)
		t.record(traefikRate, theirs.perSecond)
		t.record(ingressRateOf, 100*ours.perSecond/theirs.perSecond)
		t.record(ingressTail, ours.p99Milliseconds)
		t.record(traefikTail, theirs.p99Milliseconds)
		t.record(ingressTailOf, 100*ours.p99Milliseconds/theirs.p99Milliseconds)
	}
	return nil
}

func loadURL(ctx context.Context, from *host, url string) (speed, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	if err := poll(ctx, url, func() error { return callService(ctx, from, url, time.Second) }); err != nil {
		return speed{}, err
	}
	clients := make([]*http.Client, ingressConnections)
	for i := range clients {
		clients[i] = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{DialContext: from.DialContext}}
		defer clients[i].CloseIdleConnections()
	}
	return load(clients, oneRound(), func(client *http.Client, _ int) error { return fetch(client, url) })
}

func fetch(client *http.Client, url string) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, resp.Status)
	}
	return err
}
