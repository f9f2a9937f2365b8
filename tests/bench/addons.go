package main

import (
	"context"
	"errors"

	"skerry/tests/harness"
)

// idleAddons idles a default server beside one with every add-on but DNS turned off.
func (t *trial) idleAddons(ctx context.Context) error {
	binary := harness.SkerryBinary()
	bare := skerry(binary, "--disable=servicelb,traefik,local-storage,metrics-server", "--disable-network-policy", "--disable-helm-controller")
	return withServer(ctx, skerry(binary), func(with *server) error {
		return withServer(ctx, bare, func(without *server) error {
			less, errLess := t.settledMemory(ctx, without.host, without.works)
			more, errMore := readMemory(with.host)
			if err := errors.Join(errLess, errMore, with.works(ctx)); err != nil {
				return err
			}
			t.record(addonMemory, more.anonymous-less.anonymous)
			return nil
		})
	})
}
