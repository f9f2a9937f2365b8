package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"sync"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"skerry/tests/harness"
)

const (
	loadConnections = 32
	loadRound       = 4 * time.Second
)

// compareProxies has the ingress and Traefik take turns in front of the same pod.
func (m method) compareProxies(ctx context.Context, client kubernetes.Interface, server, caller *host, traefik string) ([]figure, error) {
	pod, err := client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, "web", metav1.GetOptions{})
	if err != nil {
		return nil, err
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
		return nil, err
	}
	urls := []string{fmt.Sprintf("http://%s/", server.ip), fmt.Sprintf("http://%s:8000/", server.ip)}
	rates, tails := make([][]float64, len(urls)), make([][]float64, len(urls))
	for range m.starts {
		for i, url := range urls {
			rate, tail, err := load(ctx, caller, url)
			if err != nil {
				return nil, err
			}
			log.Printf("addons: %s served %.0f requests/s, p99 %.1f ms", url, rate, tail)
			rates[i], tails[i] = append(rates[i], rate), append(tails[i], tail)
		}
	}
	return []figure{
		{"Ingress, requests/s", median(rates[0]), 0}, {"Traefik, requests/s", median(rates[1]), 0},
		{"Traefik's rate as % of the ingress's", 100 * median(rates[1]) / median(rates[0]), 100},
		{"Ingress p99, ms", median(tails[0]), 0}, {"Traefik p99, ms", median(tails[1]), 0},
		{"The ingress's p99 as % of Traefik's", 100 * median(tails[0]) / median(tails[1]), 100},
	}, nil
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// load calls url from every connection without pause. Any failure voids the figures.
func load(ctx context.Context, from *host, url string) (perSecond, p99Milliseconds float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Patience)
	defer cancel()
	if err := poll(ctx, url, func() error { return callService(ctx, from, url, time.Second) }); err != nil {
		return 0, 0, err
	}
	times, errs := make([][]time.Duration, loadConnections), make([]error, loadConnections)
	var wg sync.WaitGroup
	began := time.Now()
	for i := range loadConnections {
		wg.Go(func() {
			client := &http.Client{Timeout: harness.Patience, Transport: &http.Transport{DialContext: from.DialContext}}
			defer client.CloseIdleConnections()
			for sent := time.Now(); errs[i] == nil && sent.Sub(began) < loadRound; sent = time.Now() {
				errs[i] = fetch(client, url)
				times[i] = append(times[i], time.Since(sent))
			}
		})
	}
	wg.Wait()
	elapsed, all := time.Since(began), slices.Sorted(slices.Values(slices.Concat(times...)))
	return float64(len(all)) / elapsed.Seconds(), 1000 * all[len(all)*99/100].Seconds(), errors.Join(errs...)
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
