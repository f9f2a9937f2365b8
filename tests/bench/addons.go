package main

import (
	"context"
	"errors"
	"log"

	"skerry/tests/harness"
)

// measureAddons idles a default server beside one with every add-on but DNS
// turned off, and then has the first serve an Ingress.
func (m method) measureAddons(ctx context.Context, binary string) (figures []figure, err error) {
	traefik := absolute(".cache/traefik")
	err = withLAN(func(l *lan) error {
		var hosts []*host
		for _, name := range []string{"with", "without"} {
			h, err := l.newHost(name, []string{binary, traefik})
			if err != nil {
				return err
			}
			s := skerry(binary)
			if name == "without" {
				s.start = func(_ context.Context, h *host) error {
					return h.launch(binary, "server", "--disable=servicelb,traefik,local-storage,metrics-server", "--disable-network-policy", "--disable-helm-controller")
				}
			}
			if err := s.install(ctx, h); err != nil {
				return err
			}
			if _, _, err := startWithWebPod(ctx, s, h); err != nil {
				return err
			}
			hosts = append(hosts, h)
		}
		log.Printf("addons: idling for %v", m.settle)
		if err := sleep(ctx, m.settle); err != nil {
			return err
		}
		with, errWith := readUsage(ctx, hosts[0])
		without, errWithout := readUsage(ctx, hosts[1])
		if err := errors.Join(errWith, errWithout, l.remove(hosts[1])); err != nil {
			return err
		}
		figures = []figure{{"Memory that unused add-ons add, MiB", (float64(with.anonymousKiB) - float64(without.anonymousKiB)) / 1024, 15}}
		client, err := hosts[0].connect(ctx, harness.Kubeconfig)
		if err != nil {
			return err
		}
		caller, err := l.newHost("caller", nil)
		if err != nil {
			return err
		}
		proxies, err := m.compareProxies(ctx, client, hosts[0], caller, traefik+"/bin/traefik")
		figures = append(figures, proxies...)
		return err
	})
	return figures, err
}
